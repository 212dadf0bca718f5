import numpy as np

from kentroid.core.geometry import EARTH_RADIUS_KM
from kentroid.projection.geographic import HAVERSINE
from kentroid.report.plots import basemap


def compute_distance_to_coast_km(latitude, longitude):
    cosines = HAVERSINE.embed(basemap.load_coastlines()) @ HAVERSINE.embed(np.array([[latitude, longitude]]))[0]
    return EARTH_RADIUS_KM * np.arccos(np.nanmax(cosines))


def test_coastlines_contain_coasts_but_no_land_borders():
    assert compute_distance_to_coast_km(-34.36, 18.48) < 5  # The Cape of Good Hope.
    assert compute_distance_to_coast_km(47.59, 7.59) > 200  # Basel, where three countries meet.


def test_coastline_segments_are_shorter_than_the_clipping_margin():
    segment_lengths = np.linalg.norm(np.diff(HAVERSINE.embed(basemap.load_coastlines()), axis=0), axis=1)
    assert np.nanmax(segment_lengths) < basemap._COASTLINE_MARGIN
