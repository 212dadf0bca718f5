"""Synthetic coordinates, directions, vectors, images and documents, each with three known groups."""

import numpy as np
import polars as pl

GROUP_FRACTIONS = [0.5, 0.3, 0.2]
TOPICS = {
    "parcels": "parcel courier delivery tracking doorstep shipping warehouse van",
    "billing": "invoice refund payment charge receipt billing discount price",
    "accounts": "password login account username reset security profile lockout",
}


def make_coordinates(row_count=240, seed=0):
    """Return points around the antimeridian, the North Pole and Lisbon."""
    rng = np.random.default_rng(seed)
    groups = rng.choice(3, row_count, p=GROUP_FRACTIONS)
    latitudes = np.array([-17.0, 90.0, 38.7])[groups] - np.abs(rng.normal(0, 2, row_count))
    longitudes = np.array([180.0, 0.0, -9.1])[groups] + rng.normal(0, np.array([3, 500, 3])[groups])
    return pl.DataFrame({"lat": latitudes.round(4), "lon": ((longitudes + 180) % 360 - 180).round(4), "group": groups})


def make_directions(row_count=240, seed=0):
    """Return vectors near three axes, with log-normal lengths."""
    rng = np.random.default_rng(seed)
    groups = rng.choice(3, row_count, p=GROUP_FRACTIONS)
    directions = np.eye(3, 5)[groups] + rng.normal(0, 0.1, (row_count, 5))
    vectors = directions * rng.lognormal(0, 2, (row_count, 1))
    return pl.DataFrame(vectors.round(6), schema=list("vwxyz")).with_columns(group=groups)


def make_vector_column(row_count=240, seed=0, length=12):
    """Return a column of float32 vectors around three centers that do not depend on `seed`."""
    rng = np.random.default_rng(seed)
    groups = rng.choice(3, row_count, p=GROUP_FRACTIONS)
    centers = np.random.default_rng(100).normal(size=(3, length))
    vectors = centers[groups] + rng.normal(0, 0.2, (row_count, length))
    return pl.DataFrame({"vector": vectors.astype(np.float32), "group": groups})


def make_images(row_count=90, seed=0):
    """Return 4 x 5 images with a bright row, column or corner and one constant pixel, and their groups."""
    rng = np.random.default_rng(seed)
    groups = rng.choice(3, row_count, p=GROUP_FRACTIONS)
    patterns = np.zeros((3, 4, 5), np.uint8)
    patterns[0, 1] = 200
    patterns[1, :, 2] = 200
    patterns[2, 2:, 3:] = 200
    images = patterns[groups] + rng.integers(0, 50, (row_count, 4, 5), np.uint8)
    images[:, 0, 0] = 0
    return images, groups


def make_documents(row_count=150, seed=0):
    """Return HTML sentences with four words from one of `TOPICS`."""
    rng = np.random.default_rng(seed)
    groups = rng.choice(list(TOPICS), row_count, p=GROUP_FRACTIONS)
    template = "<p>About the {} and my {}: is the {} a {}?</p>"
    texts = [template.format(*rng.choice(TOPICS[topic].split(), 4, replace=False)) for topic in groups]
    return pl.DataFrame({"message": texts, "group": groups})
