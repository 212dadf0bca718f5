"""The matrices that several benchmarks share: synthetic ones, and real ones from a data directory."""

import csv
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from generators import make_groups, make_noise, make_topics
from PIL import Image
from sklearn.feature_extraction.text import TfidfVectorizer


@dataclass(frozen=True)
class Input:
    name: str
    k: int
    load: Callable[[], Any]

    def describe(self, X: Any) -> str:
        return f"{self.name} {X.shape[0]:,} x {X.shape[1]:,} {X.dtype}, k={self.k:,}"


# Each is (generator, row_count, feature_count, k, dtype).
SYNTHETIC_SHAPES = [
    (make_groups, 1_000, 2, 3, "f8"),
    (make_groups, 1_000, 50, 8, "f4"),
    (make_groups, 10_000, 5, 2, "f8"),
    (make_noise, 20_000, 13, 25, "f8"),
    (make_groups, 5_000_000, 2, 8, "f8"),
    (make_groups, 1_000_000, 3, 64, "f4"),
    (make_noise, 60_000, 2, 4096, "f4"),
    (make_groups, 1_000_000, 7, 4, "f4"),
    (make_groups, 1_000_000, 16, 10, "f8"),
    (make_noise, 200_000, 20, 50, "f4"),
    (make_groups, 300_000, 31, 100, "f4"),
    (make_groups, 300_000, 50, 5, "f4"),
    (make_noise, 50_000, 100, 128, "f8"),
    (make_groups, 100_000, 128, 256, "f4"),
    (make_groups, 40_000, 96, 4096, "f4"),
    (make_groups, 50_000, 301, 2, "f4"),
    (make_groups, 50_000, 768, 512, "f4"),
    (make_noise, 20_000, 1536, 128, "f4"),
    (make_topics, 50_000, 30_000, 50, "f8"),
]


def list_synthetic_inputs(shapes: list[tuple[Any, int, int, int, str]], seed: int) -> list[Input]:
    return [
        Input(
            name=generator.__name__.removeprefix("make_"),
            k=k,
            load=partial(generator, row_count, feature_count, k, dtype, seed),
        )
        for generator, row_count, feature_count, k, dtype in shapes
    ]


def list_real_inputs(data_directory: Path | None) -> list[Input]:
    if data_directory is None:
        return []
    large = data_directory / "large"
    return [
        Input(name="skin", k=8, load=lambda: np.load(large / "skin.npy").astype("f8")),
        Input(name="shuttle", k=7, load=lambda: np.load(large / "shuttle.npy").astype("f8")),
        Input(name="photo", k=16, load=partial(_load_pixels, large / "coffee.png")),
        Input(name="MNIST", k=10, load=partial(_load_digits, large / "mnist_test.npz")),
        Input(name="MNIST", k=100, load=partial(_load_digits, large / "mnist_test.npz")),
        Input(name="AG News", k=20, load=partial(_load_tfidf, data_directory / "text/ag_news_test.csv")),
    ]


def list_inputs(data_directory: Path | None, seed: int) -> list[Input]:
    return list_synthetic_inputs(SYNTHETIC_SHAPES, seed) + list_real_inputs(data_directory)


def _load_pixels(path: Path) -> Any:
    return np.asarray(Image.open(path).convert("RGB"), np.float32).reshape(-1, 3)


def _load_digits(path: Path) -> Any:
    return np.load(path)["X"].reshape(-1, 784).astype("f4")


def _load_tfidf(path: Path) -> Any:
    with path.open(encoding="utf-8", newline="") as file:
        return TfidfVectorizer().fit_transform(row["text"] for row in csv.DictReader(file))
