"""The values and sentences of the HTML report.

A report is meant to be shared, so it contains no directory names. It contains documents, cells and the values of
individual rows only with `examples=True`.
"""

from dataclasses import dataclass

from kentroid.core.formatting import escape_text, format_count, format_list, format_percent, format_row_numbers
from kentroid.preprocessing.disclosure import is_small_group
from kentroid.report.command_line import format_reproduction_command
from kentroid.report.heatmap import Heatmap, build_confusion_heatmap
from kentroid.report.profile_data import build_profile_heatmap, select_profile_columns
from kentroid.report.redaction import SMALL_CLUSTER_REMARK, redact_notes, redact_source_name
from kentroid.report.text import (
    CLASS_SCORE_HEADER,
    HIGH_SILHOUETTE,
    LOW_SILHOUETTE,
    SPLIT_SCORE_HEADER,
    describe_quality,
    describe_separation,
    explain_k_selection,
    format_class_scores,
    format_rule,
    format_split_scores,
)
from kentroid.segmentation.explain.description import Decision
from kentroid.segmentation.explain.evaluation import Evaluation
from kentroid.segmentation.result import MIN_STABILITY, SegmentationData
from kentroid.table.strings import cast_to_string

_MAX_PROFILE_ROW_COUNT = 40
_MAX_EXAMPLE_COLUMN_COUNT = 4
_MAX_EXAMPLE_CELL_LENGTH = 200
_MAX_EXAMPLE_DOCUMENT_LENGTH = 400
_MAX_CLASS_COUNT = 50


@dataclass(frozen=True, slots=True, kw_only=True)
class TextTable:
    """A small table of strings, whose first column names the rows."""

    header: list[str]
    rows: list[list[str]]


@dataclass(frozen=True, slots=True, kw_only=True)
class ClusterCard:
    """The description of one cluster."""

    name: str
    row_count: int
    fraction: float
    distinguishing_features: list[tuple[str, str, str]]  # The title, the cluster's value and the overall value.
    remark: str  # The unit of those values, or a description if there are none.
    is_average: bool
    typical_rows: str
    examples: TextTable | None
    rules: list[str]
    silhouette: float
    stability: float
    is_unstable: bool


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class ReportData:
    """Everything in the report except its images."""

    title: str
    source: str
    headline: str
    introduction: str
    is_weighted: bool
    cards: list[ClusterCard]
    profiles: Heatmap | None
    overall_means: list[str]  # One for each row of `profiles`.
    k_explanation: str
    quality_paragraphs: list[str]
    warnings: list[str]
    confusion: Heatmap | None
    score_tables: list[TextTable]
    decisions: list[Decision]
    command: str


def build_report_data(segmentation: SegmentationData, *, examples: bool) -> ReportData:
    table = segmentation.source
    source_name = redact_source_name(table)
    evaluation = segmentation.evaluation
    profile_columns = select_profile_columns(segmentation, _MAX_PROFILE_ROW_COUNT)
    return ReportData(
        title=f"{format_count(segmentation.k, 'cluster')} in {source_name}",
        source=f"{source_name}: {len(segmentation.features):,} of {format_count(len(table.columns), 'column')} used",
        headline=_format_headline(segmentation),
        introduction=_format_introduction(segmentation),
        is_weighted=segmentation.model.is_weighted,
        cards=[_build_card(segmentation, cluster, examples=examples) for cluster in range(segmentation.k)],
        profiles=build_profile_heatmap(segmentation, profile_columns),
        overall_means=[summary.format_values()[-1] for summary in profile_columns],
        k_explanation=_explain_k(segmentation),
        quality_paragraphs=_explain_quality(segmentation),
        warnings=segmentation.warnings,
        confusion=build_confusion_heatmap(evaluation) if evaluation else None,
        score_tables=_build_score_tables(evaluation) if evaluation else [],
        decisions=_list_decisions(segmentation, examples=examples),
        command=format_reproduction_command(segmentation, examples=examples),
    )


def _format_headline(segmentation: SegmentationData) -> str:
    rows = format_count(int(segmentation.sizes.sum()), "row")
    if segmentation.k == 1:
        return f"{rows} in one cluster"
    if segmentation.has_groups is False:
        return f"{rows} with no natural groups, split into {segmentation.k:,} clusters"
    if segmentation.stability < MIN_STABILITY or segmentation.is_size_constrained:
        return f"{rows}, split into {segmentation.k:,} clusters"
    return f"{rows} fall into {segmentation.k:,} clusters"


def _format_introduction(segmentation: SegmentationData) -> str:
    if segmentation.k == 1:
        return "The rows were not divided."
    largest_cluster = int(segmentation.shares.argmax())
    name = escape_text(segmentation.names[largest_cluster], 90)
    percentage = format_percent(segmentation.shares[largest_cluster])
    total = "weight" if segmentation.model.is_weighted else "rows"
    sentences = [
        describe_quality(segmentation, with_scores=False),
        f"The largest, \u201c{name}\u201d, has {percentage} of the {total}.",
    ]
    if warning_count := len(segmentation.warnings):
        sentences.append(f"See the {format_count(warning_count, 'warning')} below.")
    return " ".join(sentences)


def _build_card(segmentation: SegmentationData, cluster: int, *, examples: bool) -> ClusterCard:
    description = segmentation.description
    summaries = {(summary.column, summary.level): summary for summary in description.trait_summaries}
    features = []
    for trait in segmentation.traits[cluster]:
        summary = summaries[trait.column, trait.level]
        values = summary.format_values()
        features.append((summary.title, values[cluster], values[-1]))

    is_redacted = not examples and bool(is_small_group(segmentation.sizes)[cluster])
    if is_redacted:
        remark = SMALL_CLUSTER_REMARK
    elif features and description.trait_unit:
        remark = f"Values are {description.trait_unit}."
    elif description.phrases and not description.has_comparable_means:
        remark = ", ".join(description.phrases[cluster])
    else:
        remark = ""

    rules = segmentation.rules.rules if segmentation.rules else ()
    typical_rows = segmentation.typical_rows[cluster]
    stability = float(segmentation.cluster_stabilities[cluster])
    return ClusterCard(
        name=segmentation.names[cluster],
        row_count=int(segmentation.sizes[cluster]),
        fraction=float(segmentation.shares[cluster]),
        distinguishing_features=features,
        remark=remark,
        is_average=description.has_comparable_means and not features and not is_redacted,
        typical_rows=format_row_numbers(typical_rows),
        examples=_build_example_table(segmentation, typical_rows) if examples else None,
        rules=[format_rule(rule) for rule in rules if rule.cluster == cluster],
        silhouette=float(segmentation.cluster_silhouettes[cluster]),
        stability=stability,
        is_unstable=stability < MIN_STABILITY,
    )


def _build_example_table(segmentation: SegmentationData, row_indices: list[int]) -> TextTable | None:
    """Return the documents of the rows, or else their non-input columns, text first, because those identify a row."""
    description = segmentation.description
    if description.center_images is not None:
        return None
    if description.get_documents:
        column_names = segmentation.features
        documents = description.get_documents(row_indices)
        rows = [[escape_text(document, _MAX_EXAMPLE_DOCUMENT_LENGTH)] for document in documents]
    else:
        table = segmentation.source
        input_names = set(segmentation.features)
        other_columns = [column for column in table.columns if column.name not in input_names]
        other_columns.sort(key=lambda column: column.kind != "text")
        column_names = ([column.name for column in other_columns] or segmentation.features)[:_MAX_EXAMPLE_COLUMN_COUNT]
        columns = [cast_to_string(column).to_list() for column in table.read_cells_at(row_indices, column_names)]
        rows = [
            [escape_text(cell or "", _MAX_EXAMPLE_CELL_LENGTH) for cell in row] for row in zip(*columns, strict=True)
        ]
    return TextTable(
        header=["row", *column_names],
        rows=[[str(index + 1), *cells] for index, cells in zip(row_indices, rows, strict=True)],
    )


def _list_decisions(segmentation: SegmentationData, *, examples: bool) -> list[Decision]:
    """Return the inputs, the reader's notes, and the preprocessing decisions grouped by topic."""
    notes = segmentation.source.notes if examples else redact_notes(segmentation.source)
    topics = [decision.topic for decision in segmentation.decisions]
    return [
        Decision(topic="Inputs", text=format_list(segmentation.features, 30), columns=(), option=""),
        *(Decision(topic="Read", text=note, columns=(), option="") for note in notes),
        *sorted(segmentation.decisions, key=lambda decision: topics.index(decision.topic)),
    ]


def _explain_k(segmentation: SegmentationData) -> str:
    if segmentation.choice:
        return explain_k_selection(segmentation.choice, segmentation.k)
    if segmentation.kept is not None:
        return (
            f"k comes from the previous model, and {format_percent(segmentation.kept)} of the rows kept their cluster."
        )
    if reasons := [f"{decision.text}." for decision in segmentation.decisions if decision.topic == "k"]:
        return " ".join(reasons)
    return "This k was requested, and no other value was tried. The command kentroid elbow compares other values."


def _explain_quality(segmentation: SegmentationData) -> list[str]:
    if segmentation.k == 1:
        return ["With one cluster, there is no separation or stability to measure."]
    paragraphs = [
        describe_quality(segmentation, with_scores=True),
        "The silhouette measures how much closer a row is to its own cluster than to the next one: from "
        f"{HIGH_SILHOUETTE}, clusters are well separated, and below {LOW_SILHOUETTE} they overlap. Stability is the "
        "Jaccard similarity between a cluster and its best match when the rows are resampled and clustered again: 1 "
        f"means identical, and below {MIN_STABILITY} the cluster is unreliable.",
        *describe_separation(segmentation.separation),
    ]
    if segmentation.rules:
        fidelity = format_percent(segmentation.rules.fidelity)
        paragraphs.append(f"The rules on the cards reproduce the cluster of {fidelity} of the rows.")
    return paragraphs


def _build_score_tables(evaluation: Evaluation) -> list[TextTable]:
    tables = [TextTable(header=["", *SPLIT_SCORE_HEADER], rows=format_split_scores(evaluation))]
    class_rows = format_class_scores(evaluation.test or evaluation.all)
    if len(class_rows) <= _MAX_CLASS_COUNT:
        title = "class, in the test rows" if evaluation.test else "class"
        tables.append(TextTable(header=[title, *CLASS_SCORE_HEADER], rows=class_rows))
    return tables
