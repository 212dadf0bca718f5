"""The one-sentence caption of each step."""

from kentroid.core.formatting import format_count, format_number, format_percent
from kentroid.core.types import FloatArray

_INITIALIZATION_TEMPLATES = {
    "k-means++": "k-means++ initialized {} at data points, favoring those far from the previous centers.",
    "random": "Initialized {} at randomly selected points.",
    "random-partition": "The points were partitioned at random, which initialized {} near the overall mean.",
    "random-location": "Initialized {} at random locations in the bounding box of the points.",
}
_PRESET_TEMPLATE = "Initialized {} at preset locations that lead to a local optimum."


def format_wcss(wcss: float) -> str:
    return format_number(wcss, digits=4)


def describe_initialization(init: str | FloatArray, k: int) -> str:
    template = _INITIALIZATION_TEMPLATES[init] if isinstance(init, str) else _PRESET_TEMPLATE
    return template.format(format_count(k, "center"))


def describe_assignment(moved_count: int, *, is_first: bool, is_converged: bool) -> str:
    if is_first:
        change = "Each point was assigned to its nearest center"
    elif moved_count:
        change = f"{format_count(moved_count, 'point')} changed cluster, because another center was nearer"
    else:
        change = "No point changed cluster"
    return f"{change}, and no center will move: the run has converged." if is_converged else f"{change}."


def describe_update(previous_wcss: float, wcss: float, relocated_clusters: list[int]) -> str:
    """Describe an update step. `relocated_clusters` are the clusters that were empty before it."""
    other_centers = "the others moved to their means"
    if len(relocated_clusters) > 1:
        return f"{len(relocated_clusters)} centers had no points and were relocated to distant ones; {other_centers}."
    if relocated_clusters:
        return f"Center {relocated_clusters[0]} had no points and was relocated to the farthest one; {other_centers}."
    return f"Each center moved to the mean of its points, and WCSS decreased {_format_decrease(previous_wcss, wcss)}."


def describe_drag(cluster_index: int, moved_count: int | None) -> str:
    """Describe a manual move of a center. `moved_count` is None before the first assignment."""
    if moved_count is None:
        return f"You moved center {cluster_index}; no point is assigned yet."
    moved_points = format_count(moved_count, "point") if moved_count else "no point"
    return f"You moved center {cluster_index}, and {moved_points} changed cluster."


def describe_search(previous_wcss: float, wcss: float) -> str:
    if wcss >= 0.99 * previous_wcss:
        outcome = "reduced WCSS by less than 1%" if wcss < previous_wcss else "found no lower WCSS"
        return f"The search {outcome}: if these clusters look wrong, another initialization is unlikely to help."
    decrease = _format_decrease(previous_wcss, wcss)
    return f"The search found a better optimum than Lloyd's algorithm, and WCSS decreased {decrease}."


def _format_decrease(previous_wcss: float, wcss: float) -> str:
    if wcss >= previous_wcss or format_wcss(previous_wcss) == format_wcss(wcss):
        return "very slightly"
    return f"from {format_wcss(previous_wcss)} to {format_wcss(wcss)} (by {format_percent(1 - wcss / previous_wcss)})"
