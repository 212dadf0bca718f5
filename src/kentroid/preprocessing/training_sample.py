"""Selection and order of the training rows, from which k, the initial centers and the metric are learned.

Both depend on hashes of the rows' values, so they are the same for any batching and any order of the rows. A small
table contributes all of its rows. A large table contributes an importance sample: rows that are far from most others
are sampled with a higher probability and get a lower weight, which preserves small, distant clusters.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kentroid.core.sampling import compute_thresholded_probabilities
from kentroid.core.types import FloatArray, IntArray
from kentroid.preprocessing.feature_matrix import BatchEncoder, Encoder, FeatureMatrix
from kentroid.runtime.threads import map_row_blocks, split_row_blocks
from kentroid.table.batch import WeightFunction
from kentroid.table.hashing import HashKeys, hash_to_uniform, mix_keys
lazy from kentroid.backends.cpu.dataset import CpuDataset
lazy from kentroid.engine.initialization import init_kmeans_plus_plus

# One-hot encoding can make the matrix of a small table many times larger than the table. If it would exceed both the
# table's cell count and this one, it holds a sample of the rows.
MAX_UNSAMPLED_CELL_COUNT = 1 << 24

SAMPLE_ROW_COUNT = 100_000
_MAX_SAMPLE_CELL_COUNT = 1 << 23
_MIN_SAMPLE_ROW_COUNT = 2000
_MIN_ROWS_PER_CLUSTER = 30
_PILOT_FRACTION = 0.05
_REFERENCE_CENTER_COUNT = 32
# Beyond this multiple of the typical squared distance, a row's probability is proportional to its squared distance.
_DISTANCE_THRESHOLD_FACTOR = 4.0
_MIN_RELATIVE_DISTANCE = 1e-9  # A smaller squared distance, relative to the total variance, is rounding error.
_HASH_RESOLUTION = 2.0**24  # Scaled values are quantized far more coarsely than the error of a change of unit.
_MAX_UNMERGED_RESULTS = 16
_SAMPLE_SALT = 1
_PILOT_SALT = 2
_ORDER_SALT = 3


class _HashedBlock(NamedTuple):
    """A block of rows, with what sampling needs to know of each."""

    features: FloatArray  # From `BatchEncoder.scale_rows`.
    row_indices: IntArray  # In the table.
    value_keys: HashKeys  # A hash of the features and the weight.
    weights: FloatArray  # Zero for a row whose features are all missing.

    def get_keys(self, by_index: bool) -> HashKeys:
        return self.row_indices.view(np.uint64) if by_index else self.value_keys


class _Sample(NamedTuple):
    values: NDArray[Any]  # Encoded rows, with NaN for missing values.
    row_indices: IntArray
    keys: HashKeys
    weights: FloatArray


class _PilotSamples(NamedTuple):
    """The results of the first pass, before it is known whether rows are sampled by value or by index."""

    by_value: _Sample
    by_index: _Sample
    probe_keys: HashKeys  # The value keys of a uniform sample of rows, which show how many are duplicates.


class _SampleWithCounts(NamedTuple):
    """The result of the second pass. The counts are over all usable rows, as in `FeatureMatrix`."""

    sample: _Sample
    usable_count: int
    incomplete_count: int
    missing_counts: IntArray


@dataclass(frozen=True, slots=True, eq=False)
class _SamplingPlan:
    rate: float  # The probability of a typical row, per unit of weight.
    by_index: bool  # Whether a row's random number is keyed on its index rather than on its values.
    imputation_values: FloatArray
    reference_centers: FloatArray
    squared_distance_threshold: float


def build_feature_matrix(
    encoder: Encoder[Any], weights: WeightFunction, cluster_count: int | None = None
) -> FeatureMatrix:
    """Encode the training rows. The sample of a large table has enough rows for `cluster_count` clusters."""
    if encoder.table.is_large:
        return _build_importance_sample(encoder, weights, cluster_count)
    return _build_full_matrix(encoder, weights)


def sort_rows_by_hash(encoder: BatchEncoder, weights: FloatArray | None) -> IntArray:
    """Return the indices of a batch's rows that have a value and a positive weight, sorted by a hash of both."""
    row_count = encoder.batch.row_count
    keys = np.empty(row_count)
    multipliers = 1000 * np.sin(np.arange(1, encoder.feature_count + 1) ** 2)

    def hash_block(rows: slice) -> None:
        block = encoder.scale_rows(rows)
        if block.dtype == np.float32:  # The sum below would have too few fractional digits.
            uniforms = hash_to_uniform(_hash_rows(block, encoder.is_scaled), _ORDER_SALT)
            keys[rows] = np.where(np.isnan(block).all(axis=0), np.nan, uniforms)
            return
        if not encoder.is_scaled:
            mantissas, exponents = np.frexp(block)
            block = mantissas + exponents  # Values of any magnitude then affect the hash.
        is_missing = np.isnan(block)
        block[is_missing] = np.e
        # Unlike a matrix product, this sum does not depend on a row's position in the block.
        block *= multipliers[:, None]
        totals = block.sum(axis=0)
        keys[rows] = np.where(is_missing.all(axis=0), np.nan, totals - np.floor(totals))

    map_row_blocks(hash_block, row_count, encoder.feature_count)
    if weights is not None:
        keys = np.where(weights > 0, (keys + weights / weights.max() / np.pi) % 1, np.nan)
    usable_count = row_count - np.count_nonzero(np.isnan(keys))
    return np.argsort(np.nan_to_num(keys, copy=False, nan=2.0))[:usable_count]


def has_many_duplicates(encoder: Encoder[Any], weights: WeightFunction) -> bool:
    """Return whether a row has more than one duplicate on average.

    Sampling by value selects all or none of a set of identical rows, so such a table is sampled by row index.
    """
    _, has_duplicates = _sample_pilot_rows(encoder, weights, rate=1e-300)
    return has_duplicates


def compute_row_uniforms(encoder: BatchEncoder, weights: WeightFunction, salt: int, by_index: bool) -> FloatArray:
    """Return a uniform number in [0, 1) for each row of a batch, and 1 for a row without a value or a weight."""
    return np.concatenate(
        [
            np.where(block.weights > 0, hash_to_uniform(block.get_keys(by_index), salt), 1)
            for block in _iterate_hashed_blocks(encoder, weights)
        ]
    )


def _build_full_matrix(encoder: Encoder[Any], weights: WeightFunction) -> FeatureMatrix:
    table = encoder.table
    batch_encoder = encoder.to_batch()
    row_weights = None if weights is None else weights(batch_encoder.batch)
    row_indices = sort_rows_by_hash(batch_encoder, row_weights).astype(np.uint32)  # The index type of Polars.
    usable_count = len(row_indices)
    max_row_count = max(MAX_UNSAMPLED_CELL_COUNT, table.row_count * len(table.columns)) // encoder.feature_count
    if encoder.has_categories and usable_count > max_row_count:
        row_indices = row_indices[np.linspace(0, usable_count - 1, max_row_count).astype(np.int64)]
    matrix_indices = np.full(table.row_count, -1)
    matrix_indices[row_indices] = np.arange(len(row_indices))
    values = np.empty((len(row_indices), encoder.feature_count), batch_encoder.precision)

    def fill_block(rows: slice) -> None:
        block = batch_encoder.encode_rows(rows)
        targets = matrix_indices[rows]
        if targets.min() < 0:
            block = block[:, targets >= 0]
            targets = targets[targets >= 0]
        values[targets] = np.ascontiguousarray(block.T)

    map_row_blocks(fill_block, table.row_count, encoder.feature_count)
    matrix_weights = None if row_weights is None else row_weights[row_indices]
    return FeatureMatrix.from_features(values, row_indices, matrix_weights, usable_count)


def _build_importance_sample(
    encoder: Encoder[Any], weights: WeightFunction, cluster_count: int | None
) -> FeatureMatrix:
    table = encoder.table
    target_size = max(
        min(SAMPLE_ROW_COUNT, _MAX_SAMPLE_CELL_COUNT // encoder.feature_count),
        _MIN_SAMPLE_ROW_COUNT,
        _MIN_ROWS_PER_CLUSTER * (cluster_count or 0),
    )
    total_weight = table.row_count if weights is None else table.sum_batches(lambda batch: weights(batch).sum())
    # The last digits of a sum depend on the batching, and must not change a probability.
    rate = target_size / float(f"{total_weight or 1:.6g}")
    pilot, by_index = _sample_pilot_rows(encoder, weights, rate * _PILOT_FRACTION)
    plan = _create_plan(pilot, rate if target_size < table.row_count else np.inf, by_index, encoder.feature_count)

    result = _sample_table(encoder, weights, plan)
    sample = result.sample
    sample_size = len(sample.row_indices)
    if sample_size < min(result.usable_count, _MIN_SAMPLE_ROW_COUNT // 2) and plan.rate < np.inf:
        # Most rows have no values, so the rate was too low.
        plan = replace(plan, rate=rate * target_size / (sample_size + 3))
        sample = _sample_table(encoder, weights, plan).sample
    matrix = FeatureMatrix.from_features(sample.values, sample.row_indices, sample.weights, result.usable_count)
    return replace(matrix, incomplete_count=result.incomplete_count, missing_counts=result.missing_counts)


def _hash_rows(features: FloatArray, is_scaled: bool) -> HashKeys:
    """Return a hash of each row of a block of shape (feature_count, rows)."""
    odd_multipliers = mix_keys(np.arange(len(features), dtype=np.uint64)) | np.uint64(1)
    if features.dtype == np.float32:  # Only vectors have this dtype. They are not scaled, and have no partial NaN.
        return np.einsum("dr,d->r", features.view(np.uint32), odd_multipliers)
    # The offset keeps round values away from the quantization boundaries. Adding 0 copies, and turns -0 into 0.
    quantized = np.floor(features * _HASH_RESOLUTION + 0.37) if is_scaled else features + 0.0
    quantized[np.isnan(quantized)] = np.pi
    bits: HashKeys = quantized.view(np.uint64)
    bits ^= bits >> np.uint64(32)
    bits *= odd_multipliers[:, None]
    return bits.sum(axis=0, dtype=np.uint64)


def _iterate_hashed_blocks(encoder: BatchEncoder, weights: WeightFunction) -> Iterator[_HashedBlock]:
    batch = encoder.batch
    batch_weights = None if weights is None else weights(batch)
    for rows in split_row_blocks(batch.row_count, encoder.feature_count):
        features = encoder.scale_rows(rows)
        keys = _hash_rows(features, encoder.is_scaled)
        block_weights = np.where(np.isnan(features).all(axis=0), 0.0, 1.0)
        if batch_weights is not None:
            keys += mix_keys(batch_weights[rows].view(np.uint64))
            block_weights *= batch_weights[rows]
        row_indices = np.arange(rows.start, rows.stop) + batch.start
        yield _HashedBlock(features=features, row_indices=row_indices, value_keys=keys, weights=block_weights)


def _sample_pilot_rows(encoder: Encoder[Any], weights: WeightFunction, rate: float) -> tuple[_Sample, bool]:
    """Return a sample with probabilities of `rate` per unit of weight, and `has_many_duplicates`."""
    probe_fraction = min(1, SAMPLE_ROW_COUNT / encoder.table.row_count)
    batch_pilots = encoder.map_batches(partial(_sample_batch_pilots, weights, rate, probe_fraction))
    pilots = _merge_incrementally(batch_pilots, _merge_pilots)
    _, key_counts = np.unique(pilots.probe_keys, return_counts=True)
    has_duplicates = float(key_counts @ (key_counts - 1)) > probe_fraction * int(key_counts.sum())
    return pilots.by_index if has_duplicates else pilots.by_value, has_duplicates


def _sample_batch_pilots(
    weights: WeightFunction, rate: float, probe_fraction: float, encoder: BatchEncoder
) -> _PilotSamples:
    def sample_block(block: _HashedBlock, uniforms: FloatArray) -> _Sample:
        indices = np.flatnonzero(uniforms < rate * block.weights)
        features = encoder.compress_tails(np.ascontiguousarray(block.features[:, indices]))
        return _Sample(
            values=features.T.astype(encoder.precision, order="C"),
            row_indices=block.row_indices[indices],
            keys=block.value_keys[indices],
            weights=np.maximum(block.weights[indices], 1 / rate),
        )

    block_pilots = []
    for block in _iterate_hashed_blocks(encoder, weights):
        index_uniforms = hash_to_uniform(block.get_keys(by_index=True), _PILOT_SALT)
        pilots = _PilotSamples(
            by_value=sample_block(block, hash_to_uniform(block.value_keys, _PILOT_SALT)),
            by_index=sample_block(block, index_uniforms),
            probe_keys=block.value_keys[(index_uniforms < probe_fraction) & (block.weights > 0)],
        )
        block_pilots.append(pilots)
    return _merge_pilots(block_pilots)


def _create_plan(pilot: _Sample, rate: float, by_index: bool, feature_count: int) -> _SamplingPlan:
    """Choose reference centers from the pilot sample by k-means++, and measure the typical distance to them."""
    if not len(pilot.row_indices):
        return _SamplingPlan(
            rate=rate,
            by_index=by_index,
            imputation_values=np.zeros(feature_count),
            reference_centers=np.zeros((1, feature_count)),
            squared_distance_threshold=np.inf,
        )
    values = FeatureMatrix.from_features(pilot.values, pilot.row_indices, pilot.weights, len(pilot.row_indices)).values
    # Only half of the rows can become centers. Otherwise, the pilot's own outliers would all be at distance 0.
    with CpuDataset(values[::2], pilot.weights[::2]) as half:
        centers = init_kmeans_plus_plus(half, min(_REFERENCE_CENTER_COUNT, half.row_count), np.random.default_rng(0))
    with CpuDataset(values, pilot.weights) as dataset:
        typical_squared_distance = max(
            2 * dataset.compute_inertia(centers) / pilot.weights.sum(),
            _MIN_RELATIVE_DISTANCE * float(dataset.moments.variance.sum()),
        )
    return _SamplingPlan(
        rate=rate,
        by_index=by_index,
        imputation_values=np.average(values, axis=0, weights=pilot.weights),
        reference_centers=centers,
        squared_distance_threshold=_DISTANCE_THRESHOLD_FACTOR * typical_squared_distance or np.finfo(np.float64).tiny,
    )


def _sample_table(encoder: Encoder[Any], weights: WeightFunction, plan: _SamplingPlan) -> _SampleWithCounts:
    return _merge_incrementally(encoder.map_batches(partial(_sample_batch, weights, plan)), _merge_counted_samples)


def _sample_batch(weights: WeightFunction, plan: _SamplingPlan, encoder: BatchEncoder) -> _SampleWithCounts:
    blocks = _iterate_hashed_blocks(encoder, weights)
    return _merge_counted_samples([_sample_block(block, plan, encoder) for block in blocks])


def _sample_block(block: _HashedBlock, plan: _SamplingPlan, encoder: BatchEncoder) -> _SampleWithCounts:
    features = encoder.compress_tails(block.features)
    is_missing = np.isnan(features)
    imputed_rows = np.where(is_missing.T, plan.imputation_values, features.T) if is_missing.any() else features.T
    with CpuDataset(np.ascontiguousarray(imputed_rows, encoder.precision)) as dataset:
        labels = dataset.assign_labels(plan.reference_centers)
        squared_distances = dataset.compute_squared_distances(plan.reference_centers, labels)
    probabilities = compute_thresholded_probabilities(
        plan.rate, block.weights, squared_distances, plan.squared_distance_threshold
    )
    keys = block.get_keys(plan.by_index)
    indices = np.flatnonzero(hash_to_uniform(keys, _SAMPLE_SALT) < probabilities)
    sample = _Sample(
        values=features[:, indices].T.astype(encoder.precision, order="C"),
        row_indices=block.row_indices[indices],
        keys=keys[indices],
        weights=block.weights[indices] / probabilities[indices],
    )
    is_missing = is_missing[:, is_missing.any(axis=0) & (block.weights > 0)]
    return _SampleWithCounts(
        sample=sample,
        usable_count=int(np.count_nonzero(block.weights)),
        incomplete_count=is_missing.shape[1],
        missing_counts=np.count_nonzero(is_missing, axis=1),
    )


def _merge_incrementally[Result](results: Iterable[Result], merge: Callable[[Sequence[Result]], Result]) -> Result:
    """Merge `results` as they arrive, because many small arrays between large freed ones would fragment the heap."""
    unmerged: list[Result] = []
    for result in results:
        unmerged.append(result)
        if len(unmerged) == _MAX_UNMERGED_RESULTS:
            unmerged = [merge(unmerged)]
    return merge(unmerged)


def _merge_samples(samples: Sequence[_Sample], *, drop_duplicates: bool) -> _Sample:
    """Concatenate `samples` in an order that their keys determine."""
    merged = _Sample._make(map(np.concatenate, zip(*samples, strict=True)))
    sort_keys = mix_keys(merged.keys, _ORDER_SALT)
    order = np.unique(sort_keys, return_index=True)[1] if drop_duplicates else np.argsort(sort_keys, kind="stable")
    return _Sample._make(array[order] for array in merged)


def _merge_pilots(results: Sequence[_PilotSamples]) -> _PilotSamples:
    return _PilotSamples(
        by_value=_merge_samples([result.by_value for result in results], drop_duplicates=True),
        by_index=_merge_samples([result.by_index for result in results], drop_duplicates=False),
        probe_keys=np.concatenate([result.probe_keys for result in results]),
    )


def _merge_counted_samples(results: Sequence[_SampleWithCounts]) -> _SampleWithCounts:
    return _SampleWithCounts(
        sample=_merge_samples([result.sample for result in results], drop_duplicates=False),
        usable_count=sum(result.usable_count for result in results),
        incomplete_count=sum(result.incomplete_count for result in results),
        missing_counts=np.sum([result.missing_counts for result in results], axis=0),
    )
