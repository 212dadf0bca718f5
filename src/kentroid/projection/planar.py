"""Linear projections of encoded rows: onto their own one or two columns, or onto two principal components."""

from dataclasses import dataclass

import numpy as np

from kentroid.core.formatting import escape_text, format_count, format_percent
from kentroid.core.types import FloatArray
from kentroid.preprocessing.encoder import NumericFeature, PreprocessorState
from kentroid.projection.voronoi import compute_voronoi_edges
from kentroid.runtime.blas import limit_blas_threads

_MAX_FULL_SVD_SIZE = 300
_POINTS_PER_BOUNDARY = 48  # A boundary is straight in encoded space, but can be curved in original units.
_MIN_TITLE_CORRELATION = 0.3
_MAX_DESCRIPTION_LENGTH = 46


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Projection:
    """The map `(encoded - origin) @ basis`. An axis that is a column is then converted to its original units.

    Attributes
    ----------
    axis_titles : tuple of str
    axis_features : tuple of NumericFeature
        The columns that are axes. Empty for principal components and maps.
    origin : ndarray of shape (feature_count,)
    basis : ndarray of shape (feature_count, 2)
    boundary_whitening : ndarray or None
        The `whitening` for `compute_voronoi_edges`, or None if no line in the plane separates the clusters.
    caption : str
    """

    axis_titles: tuple[str, str]
    axis_features: tuple[NumericFeature, ...]
    origin: FloatArray
    basis: FloatArray
    boundary_whitening: FloatArray | None
    caption: str

    @property
    def is_univariate(self) -> bool:
        return len(self.axis_features) == 1

    @property
    def is_bivariate(self) -> bool:
        return len(self.axis_features) == 2

    def project_points(self, encoded: FloatArray) -> FloatArray:
        """Return the plot positions, of shape (..., 2), of encoded points."""
        return self._decode_positions((encoded - self.origin) @ self.basis)

    def compute_boundaries(self, centers: FloatArray, bounds: FloatArray) -> FloatArray:
        """Return the cluster boundaries as polylines of shape (lines, points, 2).

        `centers` are encoded, and `bounds` is ((left, bottom), (right, top)) in plot coordinates.
        """
        if self.boundary_whitening is None or len(centers) < 2:
            return np.empty((0, 2, 2))
        encoded_bounds = bounds.copy()
        for axis, feature in enumerate(self.axis_features):
            encoded_bounds[:, axis] = encode_values(feature, bounds[:, axis])
        edges = compute_voronoi_edges((centers - self.origin) @ self.basis, encoded_bounds, self.boundary_whitening)
        return self._decode_positions(np.linspace(edges[:, 0], edges[:, 1], _POINTS_PER_BOUNDARY, axis=1))

    def _decode_positions(self, positions: FloatArray) -> FloatArray:
        """Convert the axes that are columns to their original units, in place."""
        for axis, feature in enumerate(self.axis_features):
            positions[..., axis] = decode_values(feature, positions[..., axis])
        return positions


def encode_values(feature: NumericFeature, values: FloatArray) -> FloatArray:
    """Scale `values` of one column and compress their tails, as preprocessing does."""
    scaled = feature.scale_values(np.asarray(values, np.float64))
    clipped = _clip_tails(feature, scaled)
    return clipped + np.arcsinh(scaled - clipped)


def decode_values(feature: NumericFeature, encoded: FloatArray) -> FloatArray:
    """Invert `encode_values`."""
    clipped = _clip_tails(feature, encoded)
    with np.errstate(over="ignore"):
        values = (clipped + np.sinh(encoded - clipped)) * feature.scale + feature.center
        if feature.log_unit:
            return np.copysign(np.expm1(np.abs(values)) * feature.log_unit, values)
        return values


def _clip_tails(feature: NumericFeature, values: FloatArray) -> FloatArray:
    lower = -np.inf if feature.low is None else feature.low
    upper = np.inf if feature.high is None else feature.high
    return np.clip(values, lower, upper)


def choose_projection(
    state: PreprocessorState, points: FloatArray, weights: FloatArray, whitening: FloatArray | None
) -> Projection:
    """Use one or two numeric columns as the axes, and principal components for any other input.

    `points` are encoded and have no missing values.
    """
    feature_count = state.feature_count
    if feature_count > 2 or state.categorical_features:
        return fit_column_pca(state, points, weights, whitening)
    feature_indices = [state.feature_indices[name].start for name in state.input_names]
    basis = np.zeros((feature_count, 2))
    basis[feature_indices, range(feature_count)] = 1
    return Projection(
        axis_titles=(state.input_names[0], state.input_names[1] if feature_count == 2 else ""),
        axis_features=tuple(state.numeric_features[index] for index in feature_indices),
        origin=np.zeros(feature_count),
        basis=basis,
        boundary_whitening=basis.T @ (np.eye(feature_count) if whitening is None else whitening),
        caption="",
    )


def fit_column_pca(
    state: PreprocessorState, points: FloatArray, weights: FloatArray, whitening: FloatArray | None
) -> Projection:
    """Apply `fit_pca` to encoded columns, with axis titles that name them."""
    return fit_pca(points, weights, whitening, format_count(len(state.input_names), "column"), state)


def fit_pca(
    points: FloatArray,
    weights: FloatArray,
    whitening: FloatArray | None,
    subject: str,
    state: PreprocessorState | None = None,
) -> Projection:
    """Return the projection onto the first two weighted principal components of the whitened `points`.

    `subject` names the data in the caption. With `state`, each axis title names the columns that are most correlated
    with its component.
    """
    origin = np.average(points, axis=0, weights=weights)
    centered = (points - origin) * np.sqrt(weights / weights.sum())[:, None]
    centered /= np.abs(centered).max() or 1  # The squares must not overflow.
    whitened = centered if whitening is None else centered @ whitening
    components = _compute_principal_components(whitened)
    scores = whitened @ components
    total_variance = np.square(whitened).sum()
    variance_ratios = np.square(scores).sum(axis=0) / total_variance if total_variance else np.array([1.0, 0.0])

    titles = []
    for axis, variance_ratio in enumerate(variance_ratios):
        correlations = _compute_correlations(centered, scores[:, axis]) * (variance_ratio > 1e-12)
        # The most correlated feature increases along the axis. A component without variance gets the sign 0.
        sign = np.sign(correlations[np.argmax(np.abs(correlations))])
        components[:, axis] *= sign
        title = f"Principal component {axis + 1} ({format_percent(variance_ratio * abs(sign))} of variance)"
        description = _describe_component(state, sign * correlations) if state else ""
        titles.append(f"{title}\n{description}".strip())
    return Projection(
        axis_titles=(titles[0], titles[1]),
        axis_features=(),
        origin=origin,
        basis=components if whitening is None else whitening @ components,
        boundary_whitening=None,
        caption=f"A PCA of {subject} that shows {format_percent(variance_ratios.sum())} of the variance.",
    )


def _compute_principal_components(centered: FloatArray) -> FloatArray:
    """Return the first two right singular vectors of `centered` as columns, padded with zeros if it has only one."""
    if min(centered.shape) > _MAX_FULL_SVD_SIZE and centered.any():
        from scipy.sparse.linalg import svds  # This loads SciPy's own BLAS, so it must precede the limit.

        initial_vector = np.random.default_rng(0).random(min(centered.shape))
        with limit_blas_threads():
            _, singular_values, right_vectors = svds(centered, 2, v0=initial_vector)
        return right_vectors[np.argsort(-singular_values)].T
    row_count, feature_count = centered.shape
    # The Gram matrix has the same right singular vectors, and is smaller.
    matrix = centered.T @ centered if row_count > feature_count else centered
    components = np.linalg.svd(matrix, full_matrices=False).Vh[:2].T
    return np.pad(components, ((0, 0), (0, 2 - components.shape[1])))


def _compute_correlations(centered: FloatArray, scores: FloatArray) -> FloatArray:
    """Return the correlation of each feature with `scores`, rounded so that rounding errors do not break ties."""
    norms = np.linalg.norm(centered, axis=0) * np.linalg.norm(scores)
    return (scores @ centered / np.where(norms > 0, norms, 1)).round(9)


def _describe_component(state: PreprocessorState, correlations: FloatArray) -> str:
    """Name the one or two columns that are most correlated with a component, with the direction of each."""
    strengths = np.abs(correlations)
    # A one-hot encoded column is represented by its most correlated level.
    candidates = [indices.start + int(np.argmax(strengths[indices])) for indices in state.feature_indices.values()]
    phrases = []
    for index in sorted(candidates, key=lambda index: -strengths[index])[:2]:
        if strengths[index] >= _MIN_TITLE_CORRELATION:
            directions = ("lower", "higher") if index < len(state.numeric_features) else ("less", "more")
            direction = directions[int(correlations[index] > 0)]
            phrases.append(f"{direction} {escape_text(state.feature_names[index], 34)}")
    if not phrases:
        return ""
    description = ", ".join(phrases)
    if len(description) > _MAX_DESCRIPTION_LENGTH:
        description = phrases[0]
    return f"{description} \N{RIGHTWARDS ARROW}"
