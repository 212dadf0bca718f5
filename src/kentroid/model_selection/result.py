"""The result of selecting the number of clusters."""

import copy
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

from kentroid.metrics.criteria import CriterionScores
from kentroid.model_selection.decision_rule import Confidence, KDecision

_BAR_WIDTH = 28
_TEXT_WIDTH = 100


class Evidence(Protocol):
    """The criteria that accompany a selection. They do not decide k, so they may be computed on first access."""

    @property
    def elbow(self) -> int: ...

    @property
    def scores(self) -> list[CriterionScores]: ...


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class ComputedEvidence:
    elbow: int
    scores: list[CriterionScores]


@dataclass(frozen=True, eq=False, kw_only=True)
class KSelection:
    """A recommended number of clusters, and the evidence for it. `str()` gives a summary with a table of the scores.

    Attributes
    ----------
    k : int
        The recommended number of clusters. It is 1 if there are no natural groups.
    alternatives : list of int
        Up to three other plausible values, best first.
    confidence : {"high", "medium", "low"}
        The strength of the evidence for `k`.
    reason : str
        A sentence that explains the recommendation.
    elbow : int
        The k that is farthest below the chord of the WCSS curve. It depends on the range of k.
    scores : list of CriterionScores
        For each k: `k`, `wcss`, `silhouette`, `calinski_harabasz`, `davies_bouldin`, `gap` and `gap_error`.
    warnings : list of str
        Caveats, such as that the best k is at the edge of the range.
    has_groups : bool
        False if there are no natural groups, even if the candidates exclude 1.
    split : int
        `k`, or, if there are no natural groups, a practical number of clusters: the most stable from 3 to 8.
    """

    k: int
    alternatives: list[int]
    confidence: Confidence
    reason: str
    warnings: list[str]
    has_groups: bool
    _evidence: Evidence = field(repr=False)
    _find_stable_k: Callable[[], int] = field(repr=False)  # deferred, because it runs a bootstrap
    _silhouettes: Mapping[int, float] = field(repr=False, default_factory=dict)  # They replace those of the evidence.

    @property
    def elbow(self) -> int:
        """The k that is farthest below the chord of the WCSS curve."""
        return self._evidence.elbow

    @property
    def scores(self) -> list[CriterionScores]:
        """The criteria for each k."""
        return [
            replace(score, silhouette=self._silhouettes.get(score.k, score.silhouette))
            for score in self._evidence.scores
        ]

    @cached_property
    def split(self) -> int:
        """`k`, or, if there are no natural groups, a practical number of clusters: the most stable from 3 to 8."""
        return self.k if self.k > 1 else self._find_stable_k()

    def to_dict(self) -> dict[str, Any]:
        """Convert the result to JSON-compatible values.

        Returns
        -------
        fields : dict
            Every attribute except `split`. Each item of `scores` is a dict.
        """
        return {
            "k": self.k,
            "alternatives": self.alternatives,
            "confidence": self.confidence,
            "reason": self.reason,
            "has_groups": self.has_groups,
            "elbow": self.elbow,
            "warnings": self.warnings,
            "scores": [asdict(score) for score in self.scores],
        }

    def format_score_rows(self) -> list[list[str]]:
        """Format the scores as a table.

        Returns
        -------
        rows : list of list of str
            A header row, then one row for each k.
        """
        rows = [["k", "WCSS", "silhouette", "Calinski-H.", "Davies-B.", "gap"]]
        for score in self.scores:
            criteria = (score.silhouette, score.calinski_harabasz, score.davies_bouldin, score.gap)
            criterion_cells = [_format_score(value, digits=3) for value in criteria]
            rows.append([str(score.k), _format_score(score.wcss, digits=5), *criterion_cells])
        return rows

    def __str__(self) -> str:
        headline = f"Recommended: k = {self.k}, with {self.confidence} confidence."
        if self.alternatives:
            headline += f" Also reasonable: {', '.join(map(str, self.alternatives))}."
        paragraphs = [textwrap.fill(text, _TEXT_WIDTH) for text in (self.reason, *self.warnings)]
        # `core.formatting.format_table` would make the estimators depend on Rich.
        rows = self.format_score_rows()
        column_widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table_lines = ["  ".join(map(str.rjust, row, column_widths)) for row in rows]
        bars = ["WCSS", *map(self._format_bar, self.scores)]
        chart_lines = [f"{line}  {bar}" for line, bar in zip(table_lines, bars, strict=True)]
        legend = "Higher is better for silhouette, Calinski-Harabasz and gap; lower for Davies-Bouldin."
        return "\n".join([headline, *paragraphs, "", *chart_lines, "", legend])

    def _format_bar(self, score: CriterionScores) -> str:
        bar = "#" * round(_BAR_WIDTH * score.wcss / (self.scores[0].wcss or 1)) or "."
        annotations = [name for name, k in (("recommended", self.k), ("elbow", self.elbow)) if k == score.k]
        return f"{bar} <- {', '.join(annotations)}" if annotations else bar


def build_selection(
    decision: KDecision, *, evidence: Evidence, warnings: list[str], find_stable_k: Callable[[], int]
) -> KSelection:
    """Combine a decision with its evidence. `find_stable_k` computes `split` if `decision.k` is 1."""
    return KSelection(
        k=decision.k,
        alternatives=decision.alternatives,
        confidence=decision.confidence,
        reason=decision.reason,
        warnings=warnings,
        has_groups=decision.k > 1 and not decision.is_practical,
        _evidence=evidence,
        _find_stable_k=find_stable_k,
    )


def replace_silhouettes(selection: KSelection, silhouettes: Mapping[int, float]) -> KSelection:
    """Return `selection` with the silhouettes of the final fits for some k, instead of those of the search."""
    result = copy.copy(selection)  # Unlike `replace`, this keeps a cached `split`.
    vars(result)["_silhouettes"] = silhouettes
    return result


def scale_wcss(selection: KSelection, factor: float) -> KSelection:
    """Return `selection` with each WCSS multiplied by `factor`."""
    if factor == 1:
        return selection
    scores = [replace(score, wcss=score.wcss * factor) for score in selection.scores]
    return replace(selection, _evidence=ComputedEvidence(elbow=selection.elbow, scores=scores))


def _format_score(value: float | None, digits: int) -> str:
    """Format `value` with `digits` significant digits. Trailing zeros are kept, so that columns align."""
    if value is None:
        return "-"
    if 10 ** (digits - 1) <= abs(value) < 1e12:
        return f"{value:,.0f}"
    if digits == 3 and abs(value) < 10:
        return f"{value:.3f}"
    return f"{value:#.{digits}g}"
