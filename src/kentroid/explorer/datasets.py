"""The built-in example datasets: some that k-means clusters correctly, and one for each of its failure modes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from kentroid.core.types import FloatArray

# The lower and upper corners of the region that contains every example, and every point that the user draws.
CANVAS_BOUNDS = np.array([[0.0, 0.0], [15.0, 10.0]])


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class ExampleDataset:
    title: str
    category: str  # the heading in the menu
    description: str
    k: int
    sample_groups: Callable[[Generator], list[FloatArray]]
    preset_centers: FloatArray | None = None  # an initialization that is part of the example

    def generate_groups(self) -> list[FloatArray]:
        """Return the points of each true group, deterministically. Points outside the canvas are reflected into it."""
        upper = CANVAS_BOUNDS[1]
        return [(upper - abs(upper - abs(group))).round(4) for group in self.sample_groups(np.random.default_rng(7))]


def _sample_gaussians(
    rng: Generator, means: Sequence[tuple[float, float]], *, group_size: int, scale: float | list[list[float]]
) -> list[FloatArray]:
    """Sample one group per mean. `scale` is a standard deviation, or a linear transform of a standard normal."""
    transform = np.eye(2) * scale if isinstance(scale, float) else np.asarray(scale)
    return [rng.normal(size=(group_size, 2)) @ transform + mean for mean in means]


def _sample_ring(rng: Generator, *, group_size: int, radius: float) -> FloatArray:
    angles = rng.uniform(0, 2 * np.pi, group_size)
    radii = rng.normal(radius, 0.18, (group_size, 1))
    return CANVAS_BOUNDS.mean(axis=0) + radii * np.column_stack([np.cos(angles), np.sin(angles)])


_EIGHT_MEANS = [(2.5, 2.5), (2.9, 7.4), (5.2, 4.9), (7.4, 7.7), (7.7, 2.3), (10, 5), (12.4, 7.6), (12.5, 2.6)]
_SUCCESS_CATEGORY = "Where k-means works"
_FAILURE_CATEGORY = "Where k-means fails"

EXAMPLE_DATASETS = {
    "groups": ExampleDataset(
        title="Three groups",
        category=_SUCCESS_CATEGORY,
        description="Spherical, equally sized, well-separated groups: ideal for k-means.",
        k=3,
        sample_groups=lambda rng: _sample_gaussians(
            rng, [(3.8, 3.2), (7.4, 7), (11.2, 3.6)], group_size=100, scale=1.0
        ),
    ),
    "six": ExampleDataset(
        title="Six points",
        category=_SUCCESS_CATEGORY,
        description="Small enough to verify each mean and each distance by hand.",
        k=2,
        sample_groups=lambda rng: [np.array([[2.0, 2], [3, 6], [5, 3]]), np.array([[9.0, 7], [12, 4], [13, 8]])],
    ),
    "many": ExampleDataset(
        title="100,000 points",
        category=_SUCCESS_CATEGORY,
        description="Eight adjacent groups. Try several initializations: they converge to different local optima.",
        k=8,
        sample_groups=lambda rng: _sample_gaussians(rng, _EIGHT_MEANS, group_size=12_500, scale=0.62),
    ),
    "bad-start": ExampleDataset(
        title="Bad initialization",
        category=_FAILURE_CATEGORY,
        description=(
            "Two centers share one group, and one center covers two groups. Lloyd's algorithm cannot leave this local "
            "optimum; the search can."
        ),
        k=4,
        sample_groups=lambda rng: _sample_gaussians(
            rng, [(3, 2.6), (3, 7.4), (12, 2.6), (12, 7.4)], group_size=80, scale=0.65
        ),
        preset_centers=np.array([[1.5, 2.0], [4.8, 2.6], [5, 8.5], [9.5, 5]]),
    ),
    "unequal": ExampleDataset(
        title="Unequal sizes",
        category=_FAILURE_CATEGORY,
        description="Splitting the large group reduces WCSS more than separating the small ones, so no search helps.",
        k=3,
        sample_groups=lambda rng: [
            *_sample_gaussians(rng, [(5.5, 5)], group_size=600, scale=1.5),
            *_sample_gaussians(rng, [(12.6, 3.8), (12.6, 6.2)], group_size=25, scale=0.3),
        ],
    ),
    "stretched": ExampleDataset(
        title="Elongated groups",
        category=_FAILURE_CATEGORY,
        description="WCSS favors spherical clusters, so even its global optimum splits these elongated groups.",
        k=3,
        sample_groups=lambda rng: _sample_gaussians(
            rng, [(7.1, 6.6), (7.5, 5), (7.9, 3.4)], group_size=150, scale=[[2.2, 0.9], [-0.07, 0.17]]
        ),
    ),
    "rings": ExampleDataset(
        title="Rings",
        category=_FAILURE_CATEGORY,
        description="The boundary between two clusters is always a straight line, so it cannot separate the rings.",
        k=2,
        sample_groups=lambda rng: [
            _sample_ring(rng, group_size=150, radius=1.6),
            _sample_ring(rng, group_size=350, radius=4.2),
        ],
    ),
    "noise": ExampleDataset(
        title="Uniform noise",
        category=_FAILURE_CATEGORY,
        description="k-means returns k clusters even if the data has no groups. Check the elbow view.",
        k=4,
        sample_groups=lambda rng: [rng.uniform(CANVAS_BOUNDS[0] + 0.5, CANVAS_BOUNDS[1] - 0.5, (600, 2))],
    ),
    "blank": ExampleDataset(
        title="Empty canvas",
        category="More",
        description="Draw your own points, then cluster them.",
        k=3,
        sample_groups=lambda rng: [np.empty((0, 2))],
    ),
}
