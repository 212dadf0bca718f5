"""The terminal summary of a segmentation, and the sentences and tables that the HTML report shares with it."""

import textwrap
from collections.abc import Sequence

from kentroid.core.formatting import (
    escape_text,
    format_count,
    format_list,
    format_number,
    format_percent,
    format_row_numbers,
    format_table,
)
from kentroid.model_selection.result import KSelection
from kentroid.segmentation.explain.description import format_option_hint
from kentroid.segmentation.explain.evaluation import ClassificationScores, Evaluation
from kentroid.segmentation.explain.profile import ColumnSummary
from kentroid.segmentation.explain.rules import Rule, Rules
from kentroid.segmentation.explain.separation import ColumnSeparation
from kentroid.segmentation.k_comparison import ShortlistEntry, build_shortlist
from kentroid.segmentation.result import MIN_STABILITY, SegmentationData

LINE_WIDTH = 110
HIGH_SILHOUETTE = 0.5
LOW_SILHOUETTE = 0.25
SPLIT_SCORE_HEADER = ["rows", "accuracy", "ARI", "NMI"]
CLASS_SCORE_HEADER = ["precision", "recall", "F1"]

_HIGH_STABILITY = 0.75
_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"
_MAX_MEAN_COUNT = 40
_MAX_CLUSTERS_PER_TABLE = 10
_MAX_CLASS_COUNT = 20
_MAX_WARNING_COUNT = 6
_MAX_RANKED_COUNT = 10
_MAX_SHORTLIST_CELL_COUNT = 100_000  # For a larger table, fitting the alternatives would delay the summary.


def format_summary(segmentation: SegmentationData, notes: list[str]) -> str:
    """Return the summary that `kentroid cluster` prints, with the reader's `notes` under the topic "Read"."""
    cell_count = segmentation.source.row_count * segmentation.model.feature_space.feature_count
    shortlist = build_shortlist(segmentation) if cell_count <= _MAX_SHORTLIST_CELL_COUNT else []
    sections = [
        _format_overview(segmentation),
        _format_cluster_table(segmentation),
        _format_cluster_descriptions(segmentation),
        _format_means(segmentation),
        [line for text in describe_separation(segmentation.separation) for line in _wrap_text(text, "", "  ")],
        format_shortlist(shortlist, segmentation.k) if len(shortlist) > 1 else [],
    ]
    if segmentation.rules:
        sections.append(_format_rules(segmentation.rules))
    if segmentation.evaluation:
        sections.append(_format_evaluation(segmentation.evaluation))
    sections.append(_format_log(segmentation, notes))
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def describe_quality(segmentation: SegmentationData, *, with_scores: bool) -> str:
    """Return one sentence on the separation and the stability of the clusters."""
    is_separated = segmentation.silhouette >= LOW_SILHOUETTE
    if segmentation.has_groups is False:  # Slices of one distribution can have a high silhouette.
        is_separated = False
        separation = "have no gaps between them"
    elif segmentation.silhouette >= HIGH_SILHOUETTE:
        separation = "are well separated"
    else:
        separation = "are moderately separated" if is_separated else "overlap"

    is_stable = segmentation.stability >= _HIGH_STABILITY
    if is_stable:
        stability = "are stable"
    else:
        stability = "are only partly stable" if segmentation.stability >= MIN_STABILITY else "are unstable"

    if with_scores:
        separation += f" (silhouette {segmentation.silhouette:.2f})"
        stability += f" (stability {segmentation.stability:.2f})"
    conjunction = "and" if is_separated == is_stable else "but"
    return f"They {separation} {conjunction} {stability}."


def explain_k_selection(selection: KSelection, k: int) -> str:
    """Return the reason for fitting `k` clusters, which exceeds `selection.k` if the data has no natural groups."""
    if selection.k < k:
        explanation = f"There are no natural groups, so this is a practical segmentation into {k} clusters."
    elif not selection.has_groups:
        explanation = selection.reason
    else:
        explanation = f"k was chosen with {selection.confidence} confidence. {selection.reason}"
    alternatives = [candidate for candidate in selection.alternatives if candidate != k and candidate > 1]
    if alternatives:
        explanation += f" Also reasonable: {format_list(alternatives)}."
    return explanation


def describe_separation(separations: Sequence[ColumnSeparation]) -> list[str]:
    """Return a sentence that ranks the columns that separate the clusters, and one that names those that do not."""
    if len(separations) < 2:
        return []
    ranking = [f"{escape_text(item.column, 40)} {item.score:.0%}" for item in separations if item.separates]
    other_names = [escape_text(item.column, 40) for item in separations if not item.separates]
    sentences = []
    if ranking:
        columns = format_list(ranking, _MAX_RANKED_COUNT)
        sentences.append(f"Columns that separate the clusters, by the share of their variance between them: {columns}.")
    if other_names:
        sentences.append(f"Columns that do not separate the clusters: {format_list(other_names, _MAX_RANKED_COUNT)}.")
    return sentences


def format_shortlist(shortlist: Sequence[ShortlistEntry], fitted_k: int) -> list[str]:
    """Return the scores of each entry, followed by the size and name of each of its clusters."""
    lines = ["Shortlist of k (rows in parentheses)"] if shortlist else []
    for entry in shortlist:
        marker = " (selected)" if entry.k == fitted_k else ""
        lines.append(f"  k = {entry.k}{marker}: silhouette {entry.silhouette:.2f}, stability {entry.stability:.2f}")
        lines += _wrap_text(format_shortlist_clusters(entry), " " * 4, " " * 4)
    return lines


def format_shortlist_clusters(entry: ShortlistEntry) -> str:
    clusters = zip(entry.names[:_MAX_CLUSTERS_PER_TABLE], entry.sizes, strict=False)
    texts = [f"{escape_text(name, 70)} ({size:,})" for name, size in clusters]
    return "; ".join(texts + [f"{entry.k - len(texts):,} more"] * (entry.k > len(texts)))


def format_rule(rule: Rule, score_separator: str = " ") -> str:
    """Return the conditions of `rule` and its score, whose words are joined by `score_separator`."""
    condition = "if " + " and ".join(rule.conditions) if rule.conditions else "always"
    score = f"({format_count(rule.rows, 'row')}, {format_percent(rule.precision)} precision)"
    return f"{condition} {score.replace(' ', score_separator)}"


def format_split_scores(evaluation: Evaluation) -> list[list[str]]:
    """Return the name of each train/test split, followed by the cells under `SPLIT_SCORE_HEADER`."""
    splits = {"all rows": evaluation.all, "training rows": evaluation.train, "test rows": evaluation.test}
    return [
        [name, f"{scores.counts.sum():,}", f"{scores.accuracy:.1%}", f"{scores.ari:.3f}", f"{scores.nmi:.3f}"]
        for name, scores in splits.items()
        if scores
    ]


def format_class_scores(scores: ClassificationScores) -> list[list[str]]:
    """Return the name of each class, followed by the cells under `CLASS_SCORE_HEADER`."""
    return [
        [entry["name"], f"{entry['precision']:.2f}", f"{entry['recall']:.2f}", f"{entry['f1']:.2f}"]
        for entry in scores.compute_class_scores()
    ]


def _format_overview(segmentation: SegmentationData) -> list[str]:
    table = segmentation.source
    column_usage = f"{len(segmentation.features):,} of {format_count(len(table.columns), 'column')} used"
    paragraphs = [f"{table.name}: {format_count(table.row_count, 'row')}, {column_usage}"]

    inertia = format_number(segmentation.inertia, digits=6) + segmentation.model.feature_space.inertia_unit
    if segmentation.k == 1:
        paragraphs.append(f"1 cluster, of inertia {_prevent_line_breaks(inertia)}.")
    else:
        quality = describe_quality(segmentation, with_scores=True)
        paragraphs.append(f"{segmentation.k:,} clusters. {quality} {_prevent_line_breaks(f'Inertia {inertia}')}.")
    if segmentation.choice:
        paragraphs.append(explain_k_selection(segmentation.choice, segmentation.k) + _format_option_hint("-k"))
    if segmentation.kept is not None:
        kept = format_percent(segmentation.kept)
        paragraphs.append(f"Refitted: {kept} of the rows have the same cluster as in the previous model.")
    return [line for paragraph in paragraphs for line in _wrap_text(paragraph)]


def _format_cluster_table(segmentation: SegmentationData) -> list[str]:
    share_title = "weight" if segmentation.model.is_weighted else "share"
    rows = [["#", "name", "rows", share_title, "stability", "typical rows"]]
    for cluster, name in enumerate(segmentation.names):
        rows.append(
            [
                str(cluster),
                escape_text(name, 70),
                f"{segmentation.sizes[cluster]:,}",
                format_percent(segmentation.shares[cluster]),
                f"{segmentation.cluster_stabilities[cluster]:.2f}",
                format_row_numbers(segmentation.typical_rows[cluster]),
            ]
        )
    return format_table(rows, left_aligned={1, 5})


def _format_cluster_descriptions(segmentation: SegmentationData) -> list[str]:
    """Return a line of distinguishing features or top terms for each cluster, and its typical documents, if any."""
    description = segmentation.description
    index_width = len(str(segmentation.k - 1))
    text_width = LINE_WIDTH - index_width - 2
    max_document_count = 2 if segmentation.k <= _MAX_CLUSTERS_PER_TABLE else 1
    lines = [description.heading] if description.heading else []
    for cluster, all_phrases in enumerate(description.phrases):
        phrases = [escape_text(phrase) for phrase in all_phrases]
        while len(phrases) > 2 and len(", ".join(phrases)) > text_width:
            phrases.pop()
        lines.append(f"{cluster:{index_width}}  {', '.join(phrases)}")
        if description.get_documents:
            distinct_documents = list(dict.fromkeys(description.get_documents(segmentation.typical_rows[cluster])))
            for document in distinct_documents[:max_document_count]:
                lines.append(f"{'':{index_width}}    > {escape_text(document, text_width - 4)}")
    return lines


def _format_means(segmentation: SegmentationData) -> list[str]:
    """Return the means of the inputs and of the described columns.

    With many inputs, only the distinguishing features are listed. With many clusters, no input is.
    """
    k = segmentation.k
    title = "Means"
    inputs = segmentation.description.comparable_means if k <= _MAX_CLUSTERS_PER_TABLE else []
    if len(inputs) > _MAX_MEAN_COUNT:
        title = "Means (more in --json)"
        distinguishing = {(trait.column, trait.level) for traits in segmentation.traits for trait in traits}
        inputs = [summary for summary in inputs if (summary.column, summary.level) in distinguishing][:_MAX_MEAN_COUNT]

    lines: list[str] = []
    for first_cluster in range(0, k, _MAX_CLUSTERS_PER_TABLE):
        clusters = range(first_cluster, min(k, first_cluster + _MAX_CLUSTERS_PER_TABLE))
        rows = _build_mean_rows(title, inputs, clusters)
        rows += _build_mean_rows("Described (not inputs)", segmentation.described_summaries, clusters)
        if rows:
            lines += ["", *format_table(rows)]
    return lines[1:]


def _build_mean_rows(title: str, summaries: Sequence[ColumnSummary], clusters: range) -> list[list[str]]:
    if not summaries:
        return []
    rows = [[title, *(f"#{cluster}" for cluster in clusters), "overall"]]
    for summary in summaries:
        *cluster_means, overall_mean = summary.format_values()
        name = f"  {escape_text(summary.title, 40)}"
        rows.append([name, *cluster_means[clusters.start : clusters.stop], overall_mean])
    return rows


def _format_rules(rules: Rules) -> list[str]:
    lines = [f"Rules, which reproduce the cluster of {format_percent(rules.fidelity)} of the rows"]
    for rule in rules.rules:
        lines += _wrap_text(format_rule(rule, _NO_BREAK_SPACE), f"{rule.cluster}  ", " " * 6)
    return lines


def _format_evaluation(evaluation: Evaluation) -> list[str]:
    """Return the scores of each train/test split, and the confusion matrix unless it is too large."""
    split_rows = [[f"Against {escape_text(evaluation.label, 40)}", *SPLIT_SCORE_HEADER]]
    split_rows += [[f"  {name}", *cells] for name, *cells in format_split_scores(evaluation)]
    scores = evaluation.test or evaluation.all
    if max(scores.counts.shape) > _MAX_CLASS_COUNT:
        return [*format_table(split_rows), "--json has the confusion matrix and the scores of each class."]

    title = "Test rows by class" if evaluation.test else "Rows by class"
    column_indices = [index for index, cluster in enumerate(scores.column_clusters) if cluster is not None]
    class_rows = [[title, *(f"#{scores.column_clusters[index]}" for index in column_indices), *CLASS_SCORE_HEADER]]
    for counts, (name, *cells) in zip(scores.confusion, format_class_scores(scores), strict=True):
        class_rows.append([f"  {escape_text(name, 40)}", *(f"{counts[index]:,}" for index in column_indices), *cells])
    return [*format_table(split_rows), "", *format_table(class_rows)]


def _format_log(segmentation: SegmentationData, notes: list[str]) -> list[str]:
    """Return the notes, preprocessing decisions and warnings, grouped by topic in order of first occurrence."""
    messages_by_topic = {"Read": list(notes)}
    for decision in segmentation.decisions:
        messages_by_topic.setdefault(decision.topic, []).append(decision.text + _format_option_hint(decision.option))
    warnings = segmentation.warnings
    messages_by_topic.setdefault("Check", []).extend(warnings[:_MAX_WARNING_COUNT])
    if len(warnings) > _MAX_WARNING_COUNT:
        messages_by_topic["Check"].append(f"{len(warnings) - _MAX_WARNING_COUNT:,} more, which --json lists.")

    lines = []
    for topic, messages in messages_by_topic.items():
        for index, message in enumerate(messages):
            lines += _wrap_text(message, f"{'' if index else topic:12}", " " * 14)
    return lines


def _format_option_hint(option: str) -> str:
    """Return `option` in brackets, attached to the preceding word so that it never starts a line."""
    return _prevent_line_breaks(f"  {format_option_hint(option)}") if option else ""


def _prevent_line_breaks(text: str) -> str:
    return text.replace(" ", _NO_BREAK_SPACE)


def _wrap_text(text: str, initial_indent: str = "", subsequent_indent: str = "") -> list[str]:
    lines = textwrap.wrap(
        escape_text(text),
        LINE_WIDTH,
        initial_indent=initial_indent,
        subsequent_indent=subsequent_indent,
        break_on_hyphens=False,
    )
    return [line.replace(_NO_BREAK_SPACE, " ") for line in lines]
