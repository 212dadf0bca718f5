# /// script
# requires-python = ">=3.15"
# dependencies = ["numpy>=2.5", "pyshp>=3.2", "shapely>=2.2"]
# ///
"""Derive src/kentroid/report/data/coastlines.npz from Natural Earth's 1:10 million country polygons.

Usage: python tools/build_coastlines.py ne_10m_admin_0_countries_deu.zip

The README beside the output file describes the source and the file format.
"""

import argparse
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import shapefile
import shapely

OUTPUT_PATH = Path(__file__).parents[1] / "src/kentroid/report/data/coastlines.npz"
# About 550 m. The source itself is accurate to about 1 km.
TOLERANCE_DEGREES = 0.005
RESOLUTION_DEGREES = 0.002
# A map draws a segment only if both of its ends are within 0.57 degrees of the visible area.
MAX_SEGMENT_DEGREES = 0.5
MAX_ABSOLUTE_COORDINATES = (89.9, 179.9999)


def read_rings(archive_path: Path) -> list[np.ndarray]:
    """Return every polygon ring of the zipped shapefile, as rows of latitude and longitude."""
    with ZipFile(archive_path) as archive, archive.open(f"{archive_path.stem}.shp") as file:
        shapes = shapefile.Reader(shp=file).iterShapes()
        return [ring[:, ::-1] for shape in shapes for ring in np.split(np.array(shape.points), shape.parts[1:])]


def extract_coastlines(rings: list[np.ndarray]) -> list[shapely.LineString]:
    """Return the parts of the rings that are coast.

    A segment that two rings share is a land border. A segment along the antimeridian or at the South Pole only closes
    a polygon at the edge of the map.
    """
    segments = np.concatenate([np.stack([ring[:-1], ring[1:]], axis=1) for ring in rings])
    midpoints = segments.mean(axis=1).round(7)
    _, inverse, counts = np.unique(midpoints, axis=0, return_inverse=True, return_counts=True)
    is_coast = (counts[inverse] == 1) & (np.abs(midpoints) < MAX_ABSOLUTE_COORDINATES).all(axis=1)
    return list(shapely.line_merge(shapely.multilinestrings(segments[is_coast])).geoms)


def simplify_line(line: shapely.LineString) -> np.ndarray:
    """Return the vertices that Douglas-Peucker simplification keeps, in units of `RESOLUTION_DEGREES`."""
    simplified = line.simplify(TOLERANCE_DEGREES).segmentize(MAX_SEGMENT_DEGREES)
    return np.round(shapely.get_coordinates(simplified) / RESOLUTION_DEGREES).astype(np.int32)


def main() -> None:
    parser = argparse.ArgumentParser(description="Derive kentroid's coastline file from Natural Earth.")
    parser.add_argument("archive_path", type=Path, help="the zipped shapefile of country polygons")
    rings = read_rings(parser.parse_args().archive_path)
    lines = [simplify_line(line) for line in extract_coastlines(rings)]
    deltas = np.diff(np.vstack(lines), axis=0, prepend=0).astype(np.int32)
    np.savez_compressed(
        OUTPUT_PATH,
        deltas=np.asfortranarray(deltas),  # Column-major order compresses better.
        vertex_counts=np.array([len(line) for line in lines], np.int32),
        resolution_degrees=RESOLUTION_DEGREES,
    )
    print(f"Wrote {len(lines):,} lines with {len(deltas):,} vertices ({OUTPUT_PATH.stat().st_size:,} bytes).")


if __name__ == "__main__":
    main()
