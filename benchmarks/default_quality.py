"""How often `segment(table)` finds the planted groups of generated tables, and whether its confidence is borne out."""

import argparse
from collections import defaultdict
from collections.abc import Callable

import numpy as np
import polars as pl
from sklearn.metrics import adjusted_rand_score
from timing import print_header, print_row

from kentroid import segment

type Columns = dict[str, np.ndarray]
type Generator = np.random.Generator

LEVELS = np.array(list("abcdef"))


def name_columns(values: np.ndarray, prefix: str) -> Columns:
    return {f"{prefix}{index}": column for index, column in enumerate(values.T)}


def sample_centers(rng: Generator, k: int, column_count: int, separation: float = 6.0) -> np.ndarray:
    """Return centers of which the nearest two are `separation` apart."""
    candidates = rng.normal(size=(50, k, column_count))
    distances = np.linalg.norm(candidates[:, :, None] - candidates[:, None], axis=3) + 1e9 * np.eye(k)
    min_distances = distances.min(axis=(1, 2))
    return candidates[min_distances.argmax()] * separation / min_distances.max()


def sample_categories(rng: Generator, row_count: int, column_count: int) -> Columns:
    level_counts = rng.integers(2, 6, column_count)
    return {
        f"category{index}": rng.choice(LEVELS[:count], row_count, p=rng.dirichlet(np.full(count, 6.0)))
        for index, count in enumerate(level_counts)
    }


def sample_latent_classes(rng: Generator, labels: np.ndarray, column_count: int, level_count: int) -> np.ndarray:
    """Each group has its own modal level with probability 0.8. Any two groups differ in at least 5 columns."""
    k = labels.max() + 1
    while True:
        modes = rng.integers(level_count, size=(k, column_count))
        if ((modes[:, None] != modes).sum(axis=2) + 99 * np.eye(k)).min() >= 5:
            break
    shape = (len(labels), column_count)
    return np.where(rng.random(shape) < 0.8, modes[labels], rng.integers(level_count, size=shape))


def make_grouped_table(scenario: str, rng: Generator) -> tuple[Columns, np.ndarray]:
    k = int(rng.integers(8, 16) if scenario == "many groups" else rng.integers(2, 5 if scenario == "one column" else 7))
    row_count = 3000 if scenario == "many groups" else int(rng.choice([300, 1000, 3000]))
    column_count = 1 if scenario == "one column" else int(rng.integers(2, 7))
    fractions = 0.55 ** np.arange(k) if scenario == "unequal sizes" else rng.dirichlet(np.full(k, 12.0))
    labels = rng.choice(k, row_count, p=fractions / fractions.sum())
    separation = {"heavy tails": 7.0, "unequal variances": 7.0, "close groups": 4.5}.get(scenario, 6.0)
    means = sample_centers(rng, k, column_count, separation)[labels]
    noise = rng.normal(size=means.shape)
    extra: Columns = {}
    match scenario:
        case "heavy tails":
            noise /= np.sqrt(rng.chisquare(3, (row_count, 1)) / 3)
        case "unequal variances":
            noise *= rng.uniform(0.4, 1.7, k)[labels, None]
        case "unequal shapes":
            maps = np.eye(column_count) + rng.normal(size=(k, column_count, column_count)) / 2 / column_count**0.5
            noise = np.einsum("nij,nj->ni", maps[labels], noise)
        case "uniform groups":
            noise = rng.uniform(-1.7, 1.7, means.shape)
        case "stretched":
            noise += 3 * rng.normal(size=(row_count, 1)) * rng.uniform(0.5, 1.5, column_count)
        case "one column" | "unrelated columns" | "missing values" | "close groups":
            extra = sample_categories(rng, row_count, 3) | {
                "uniform": rng.random(row_count),
                "exponential": rng.exponential(size=row_count),
                "age": rng.integers(18, 70, row_count),
                "visits": rng.poisson(2, row_count),
                "refunds": (rng.random(row_count) < 0.4) * rng.lognormal(3, 1, row_count),
            }
        case "duplicate columns":
            age = rng.integers(18, 70, row_count)
            extra = sample_categories(rng, row_count, 2)
            extra |= {"copy": np.char.upper(extra["category0"]), "age": age, "born": 2020 - age}
            extra["age band"] = LEVELS[np.searchsorted([30, 50], age)]
        case "dummy columns":
            categories = sample_categories(rng, row_count, 2).items()
            extra = {
                f"{name}_{level}": 1 * (cells == level) for name, cells in categories for level in np.unique(cells)
            }
        case "mixed types":
            means *= 0.45
            extra = name_columns(LEVELS[sample_latent_classes(rng, labels, 7, 4)], "choice")
        case "categories":
            choices = name_columns(LEVELS[sample_latent_classes(rng, labels, 9, 3)], "choice")
            return choices | sample_categories(rng, row_count, 3), labels
    values = means + noise
    match scenario:
        case "counts":
            values = rng.poisson(np.square(means - means.min(axis=0) + 1.5) / 4)
        case "skewed":
            values = 100 * np.exp(values / values.std(axis=0))
        case "missing values":
            values[rng.random(values.shape) < 0.08] = np.nan
    return name_columns(values.round(3), "measure") | extra, labels


GROUPED_SCENARIOS = [
    "heavy tails", "unequal variances", "unequal shapes", "unequal sizes", "uniform groups", "stretched", "skewed",
    "counts", "close groups", "one column", "unrelated columns", "missing values", "duplicate columns",
    "dummy columns", "mixed types", "categories", "many groups",
]  # fmt: skip

# Each takes a generator, independent normal columns, and correlated ones.
UNGROUPED_SCENARIOS: dict[str, Callable[[Generator, np.ndarray, np.ndarray], np.ndarray]] = {
    "uniform": lambda rng, normal, correlated: rng.random(normal.shape),
    "correlated": lambda rng, normal, correlated: correlated,
    "correlated and skewed": lambda rng, normal, correlated: np.exp(0.6 * correlated),
    "multivariate t": lambda rng, normal, correlated: normal / np.sqrt(rng.chisquare(4, (len(normal), 1)) / 4),
    "zero-inflated": lambda rng, normal, correlated: np.exp(normal) * (rng.random(normal.shape) < 0.6),
    "independent counts": lambda rng, normal, correlated: rng.poisson(
        rng.uniform(0.5, 8, normal.shape[1]), normal.shape
    ),
    "one-factor ratings": lambda rng, normal, correlated: np.clip((3 + 0.8 * correlated).round(), 1, 5),
    "independent flags": lambda rng, normal, correlated: 1 * (normal > 0.5),
}


def make_table(scenario: str, rng: Generator) -> tuple[pl.DataFrame, np.ndarray]:
    """Return a table and its true labels."""
    if scenario in GROUPED_SCENARIOS:
        columns, labels = make_grouped_table(scenario, rng)
        return pl.DataFrame(columns), labels
    normal = rng.normal(size=(rng.choice([200, 1000, 3000]), rng.integers(2, 9)))
    values = UNGROUPED_SCENARIOS[scenario](rng, normal, normal + rng.normal(size=(len(normal), 1)))
    columns = name_columns(values.round(3), "measure") | sample_categories(rng, len(values), rng.integers(3))
    return pl.DataFrame(columns), np.zeros(len(values), int)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--seed-count", type=int, default=5)
    arguments = parser.parse_args()

    hits_by_confidence = defaultdict(list)
    print_header("scenario", "correct k", "mean ARI", "largest k fitted")
    for scenario_index, scenario in enumerate([*GROUPED_SCENARIOS, *UNGROUPED_SCENARIOS]):
        hits = []
        scores = []
        fitted_k_values = []
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.seed_count):
            table, labels = make_table(scenario, np.random.default_rng([seed, scenario_index]))
            result = segment(table)
            assert result.choice is not None
            hits.append(result.choice.k == len(np.unique(labels)))
            hits_by_confidence[result.choice.confidence].append(hits[-1])
            scores.append(adjusted_rand_score(labels, result.labels))
            fitted_k_values.append(result.k)
        mean_score = f"{np.mean(scores):.2f}" if scenario in GROUPED_SCENARIOS else "-"
        print_row(scenario, f"{sum(hits)} of {len(hits)}", mean_score, max(fitted_k_values))

    print_header("confidence", "correct k")
    for confidence in ("high", "medium", "low"):
        print_row(confidence, f"{sum(hits_by_confidence[confidence])} of {len(hits_by_confidence[confidence])}")


if __name__ == "__main__":
    main()
