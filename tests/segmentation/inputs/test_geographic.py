import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.input_kinds import make_coordinates

from kentroid import InputError, segment
from kentroid.preprocessing.geographic import match_coordinate_names

EARTH_RADIUS_KM = 6371.0088
COORDINATES = make_coordinates().drop("group")


def compute_haversine_distances(points, centers):
    """Return the distances in km between two arrays of (latitude, longitude) in degrees."""
    latitudes, longitudes = np.radians(points).T[:, :, None]
    center_latitudes, center_longitudes = np.radians(centers).T
    latitude_term = np.sin((latitudes - center_latitudes) / 2) ** 2
    longitude_term = np.cos(latitudes) * np.cos(center_latitudes) * np.sin((longitudes - center_longitudes) / 2) ** 2
    return 2 * EARTH_RADIUS_KM * np.arcsin(np.sqrt(latitude_term + longitude_term))


def replace_first_two_rows(**values):
    is_replaced = pl.int_range(pl.len()) < 2
    return COORDINATES.with_columns(
        pl.when(is_replaced).then(value).otherwise(name).alias(name) for name, value in values.items()
    )


def test_distances_are_great_circle_distances_to_the_nearest_center():
    segmentation = segment(COORDINATES, 3)
    distances = compute_haversine_distances(COORDINATES.to_numpy(), segmentation.centers.to_numpy())
    assert_array_equal(segmentation.labels, distances.argmin(axis=1))
    assert_allclose(segmentation.distances, distances.min(axis=1), rtol=1e-7)
    assert segmentation.inertia == pytest.approx(np.square(segmentation.distances).sum(), rel=1e-3)
    max_distances = [segmentation.distances[segmentation.labels == cluster].max() for cluster in range(3)]
    assert_allclose(segmentation.profile["farthest_km"], max_distances)
    assert abs(segmentation.centers["lon"][0]) > 179
    assert segmentation.centers["lat"][1] > 89


def test_both_longitude_conventions_give_the_same_clusters():
    unsigned_table = COORDINATES.with_columns((pl.col("lon") % 360).round(4))
    signed = segment(COORDINATES, 7)
    unsigned = segment(unsigned_table, 7)
    assert_array_equal(signed.distances, unsigned.distances)
    assert_allclose(signed.centers["lon"] % 360, unsigned.centers["lon"])
    assert signed.predict(unsigned_table).drift == []


def test_latitude_and_longitude_are_detected_by_name():
    assert "great-circle distance" in str(segment(COORDINATES.select("lon", "lat"), 3))


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (COORDINATES, {"scale": "none"}),
        (COORDINATES, {"metric": "euclidean"}),
        (COORDINATES.with_columns(depth=pl.col("lat") ** 2), {}),
        (COORDINATES.rename({"lat": "y", "lon": "x"}), {}),
        (COORDINATES * 1e6, {}),
    ],
)
def test_other_tables_and_options_are_not_detected_as_geographic(table, options):
    assert segment(table, 3, **options).model.feature_space.kind == "columns"


def test_haversine_metric_takes_two_unnamed_columns_in_order():
    unnamed = segment(COORDINATES.to_numpy(), 3, metric="haversine")
    assert_array_equal(unnamed.distances, segment(COORDINATES, 3).distances)


@pytest.mark.parametrize(
    ("names", "are_coordinates"),
    [
        (("Latitude (deg)", "Longitude (deg)"), True),
        (("pickup_lat", "pickup_lng"), True),
        (("decimalLatitude", "decimalLongitude"), True),
        (("LAT_DD", "LONG_DD"), True),
        (("latency", "long"), False),
        (("lat", "long term debt"), False),
    ],
)
def test_coordinate_names_are_matched(names, are_coordinates):
    assert match_coordinate_names(names[::-1]) == (names if are_coordinates else None)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (COORDINATES, {"geo": "lon,lat"}, r"look swapped.*geo=\['lat', 'lon'\]"),
        (COORDINATES.rename({"lat": "lon", "lon": "lat"}), {}, r"look swapped.*geo=\['lon', 'lat'\]"),
        (COORDINATES / 4, {"geo": "lon,lat"}, "latitude first"),
        (replace_first_two_rows(lat=91), {}, "'lat' is 91 in row 1 .* 1 more. Correct it"),
        (replace_first_two_rows(lon=361), {}, "'lon' is 361"),
        (COORDINATES.with_columns(lat=pl.format("{} N", "lat")), {"geo": "lat,lon"}, "holds text"),
        (COORDINATES, {"geo": "lat"}, "two columns"),
        (COORDINATES, {"geo": "lat,lon", "scale": "standard"}, "cannot be combined with `scale='standard'`"),
        (COORDINATES, {"geo": "lat,lon", "label": "lat"}, "another role"),
        (make_coordinates(), {"metric": "haversine"}, "inputs are lat, lon, group"),
    ],
)
def test_invalid_coordinates_are_rejected(table, options, message):
    with pytest.raises(InputError, match=message):
        segment(table, 3, **options)


@pytest.mark.parametrize("values", [{"lon": None}, {"lat": -999}])
def test_row_with_one_missing_coordinate_has_no_cluster(values):
    segmentation = segment(replace_first_two_rows(**values), 3)
    assert np.flatnonzero(segmentation.labels < 0).tolist() == [0, 1]
    assert "without both" in segmentation.warnings[0]


def test_valid_longitude_is_not_treated_as_a_sentinel():
    table = replace_first_two_rows(lat=19, lon=-99).filter(pl.col("lat").is_between(0, 60))
    assert segment(table, 2).sizes[1] == 2
    assert (segment(table[2:], 2).predict(table).labels >= 0).all()


def test_repeated_zero_coordinates_are_treated_as_missing():
    table = replace_first_two_rows(lat=0, lon=0)
    segmentation = segment(table, 3)
    assert np.flatnonzero(segmentation.labels < 0).tolist() == [0, 1]
    assert "0 is read as missing in lat" in str(segmentation)
    assert segmentation.predict(table[:1]).labels.tolist() == [-1]
    assert (segment(table, from_model=segmentation.model).labels < 0).sum() == 2


def test_plausible_zero_coordinates_are_clustered_with_a_warning():
    table = replace_first_two_rows(lat=0, lon=0)
    with_equator_row = pl.concat([table, replace_first_two_rows(lat=0, lon=30)[:1]])
    for segmentation in (segment(table, 3, missing="none"), segment(table[1:], 3), segment(with_equator_row, 3)):
        assert (segmentation.labels >= 0).all()
        assert "both 0 in" in segmentation.warnings[0]


def test_rules_use_degrees():
    assert segment(COORDINATES, 3, rules=True).rules.fidelity == 1


@pytest.mark.parametrize("predicate", [pl.col("lat") < 0, pl.col("lat") > 60], ids=["antimeridian", "pole"])
def test_map_projection_keeps_neighbors_together(predicate):
    ax = segment(COORDINATES.filter(predicate), 2).plot("clusters").axes[0]
    assert np.ptp(ax.collections[0].get_offsets(), axis=0).max() * EARTH_RADIUS_KM < 2500
    assert any(line.get_gid() == "coastlines" and len(line.get_xdata()) > 100 for line in ax.lines)
