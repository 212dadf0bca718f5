import io
import json
import struct
import zlib

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image, ImageCms
from typer.testing import CliRunner

from kentroid import InputError, KMeans, load, palette
from kentroid.cli.app import app

STRIPES = np.array([[[200, 0, 0]] * 3 + [[0, 90, 0]] * 2 + [[1, 2, 250]]] * 4, np.uint8)
PHOTO_PIXEL_COUNT = 30 * 40


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(make_photo()).save("in.png")
    return tmp_path


def make_photo():
    """Return 30 x 40 pixels of six noisy colors."""
    rng = np.random.default_rng(0)
    colors = rng.integers(20, 235, (6, 3))
    return (colors[rng.integers(6, size=(30, 40))] + rng.integers(-20, 20, (30, 40, 3))).astype(np.uint8)


def run_command(command_line, expected_status=0, **options):
    result = CliRunner().invoke(app, command_line.split(), catch_exceptions=False, **options)
    assert result.exit_code == expected_status, result.stderr
    return result


def read_pixels(path, mode="RGB"):
    with Image.open(path) as image:
        return np.asarray(image.convert(mode))


@pytest.mark.parametrize("k", [1, 5, 300])
def test_each_pixel_gets_its_nearest_color_and_statistics_match(k):
    pixels = make_photo()
    result = palette(pixels, k)
    min_squared_distances = ((pixels[:, :, None].astype(int) - result.colours) ** 2).sum(axis=3).min(axis=2)
    assert_array_equal(((np.asarray(result.image).astype(int) - pixels) ** 2).sum(axis=2), min_squared_distances)
    assert result.inertia == min_squared_distances.sum()
    assert_allclose(result.shares, np.bincount(result.labels.ravel()) / PHOTO_PIXEL_COUNT)
    assert (np.diff(result.shares) <= 0).all()
    assert_array_equal(result.predict(pixels).labels, result.labels)


def test_histogram_fit_is_as_good_as_a_fit_on_all_pixels():
    pixels = make_photo() // 16 * 16
    max_rounding_error = 0.75 * PHOTO_PIXEL_COUNT
    reference_inertia = KMeans(6, random_state=0).fit(pixels.reshape(-1, 3)).inertia_
    assert palette(pixels, 6).inertia <= reference_inertia + max_rounding_error


def test_rounding_does_not_merge_colors():
    rng = np.random.default_rng(1)
    for k in range(2, 27):
        result = palette(rng.integers(0, 3, (20, 20, 3)), k, search="none", seed=k)
        assert len(np.unique(np.asarray(result.image).reshape(-1, 3), axis=0)) == k == len(set(result.names))


def test_image_with_fewer_than_k_colors_keeps_them():
    result = palette(STRIPES, 8)
    assert result.names == ["#c80000", "#005a00", "#0102fa"]
    assert_allclose(result.shares, [1 / 2, 1 / 3, 1 / 6])
    assert "only 3 colors" in str(result)


def test_transparent_pixels_are_unlabeled_and_their_colors_are_not_written():
    pixels = np.dstack([STRIPES, np.tile([255, 255, 255, 51, 51, 0], (4, 1))]).astype(np.uint8)
    result = palette(pixels, 3)
    assert result.names == ["#c80000", "#005a00"]
    assert_allclose(result.shares, np.array([3, 0.4]) / 3.4)
    assert (result.labels[:, 5] == -1).all()
    for file_name in ("out.png", "out.webp", "out.tif"):
        result.write(file_name)
        assert_array_equal(read_pixels(file_name, "RGBA")[..., 3], pixels[..., 3])
        assert_array_equal(read_pixels(file_name)[:, 5], STRIPES[:, 0])
    for file_name in ("out.gif", "out.bmp"):
        with pytest.raises(InputError, match="transparen"):
            result.write(file_name)
    pixels[..., 3] = [255, 255, 255, 255, 255, 0]
    palette(pixels).write("out.gif")
    assert_array_equal(read_pixels("out.gif", "RGBA")[..., 3], pixels[..., 3])
    with pytest.raises(InputError, match="fully transparent"):
        palette(pixels[:, 5:])


@pytest.mark.parametrize("file_name", ["a.png", "a.webp", "a.TIFF", "a.gif", "a.bmp"])
def test_output_file_has_exactly_the_reported_colors(file_name):
    result = palette("in.png", 7)
    result.write(file_name)
    assert_array_equal(read_pixels(file_name), result.colours[result.labels])


@pytest.mark.parametrize("file_name", ["rotated.jpg", "rotated.png", "rotated.tif", "rotated.webp"])
def test_exif_orientation_is_applied_and_metadata_is_dropped(file_name):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    exif[ExifTags.Base.Make] = "Secret maker"
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitude] = (48.0, 51.0, 29.0)
    pixels = np.zeros((16, 32, 3), np.uint8)
    pixels[:, :16] = 255
    Image.fromarray(pixels).save(file_name, exif=exif.tobytes())
    with Image.open(file_name) as image:
        assert palette(image, 2).labels.shape == (32, 16)
    run_command(f"palette {file_name} -k 2 -o out.png")
    assert_allclose(read_pixels("out.png"), np.rot90(pixels, -1), atol=3)
    with Image.open("out.png") as image:
        assert dict(image.getexif()) == {}
        assert image.info == {}


@pytest.mark.parametrize(
    ("mode", "file_name"),
    [("1", "a.png"), ("L", "a.png"), ("LA", "a.png"), ("P", "a.gif"), ("CMYK", "a.tif"), ("RGBA", "a.png")],
)
def test_every_image_mode_is_converted_to_rgb(mode, file_name):
    image = Image.fromarray(STRIPES).convert(mode)
    image.save(file_name)
    for source in (file_name, image):
        assert_array_equal(palette(source, 30).image, image.convert("RGB"))


def test_transparency_may_be_a_color_key_or_a_palette_index():
    Image.fromarray(STRIPES).save("key.png", transparency=(0, 90, 0))
    indexed_image = Image.fromarray(STRIPES).quantize(3)
    indexed_image.save("index.png", transparency=indexed_image.getpixel((3, 0)))
    assert palette("key.png").names == palette("index.png").names == ["#c80000", "#0102fa"]


def test_16_bit_grayscale_is_scaled_and_not_clipped():
    pixels = np.array([[0, 257 * 100, 257 * 100, 65_535]], np.uint16)
    for file_name in ("gray.png", "gray.tif", "gray.pgm"):
        Image.fromarray(pixels).save(file_name)
        assert palette(file_name).names == ["#646464", "#000000", "#ffffff"]
    Image.fromarray(pixels).save("key.png", transparency=65_535)
    assert palette("key.png", 1).names == ["#434343"]


@pytest.mark.parametrize(
    "array",
    [
        STRIPES / 255,
        STRIPES.astype(float),
        STRIPES.tolist(),
        STRIPES.astype(np.uint16) * 257,
        np.asfortranarray(STRIPES),
    ],
)
def test_arrays_of_any_common_range_give_the_same_image(array):
    assert_array_equal(palette(array).image, STRIPES)


def test_input_array_remains_writable():
    array = STRIPES.copy()
    palette(array)
    assert array.flags.writeable


def test_icc_profile_is_applied_unless_it_is_srgb():
    srgb_profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped_profile = srgb_profile.replace(b"rXYZ", b"....").replace(b"gXYZ", b"rXYZ").replace(b"....", b"gXYZ")
    for profile, expected_color, expected_warnings in (
        (srgb_profile, "#c80000", []),
        (swapped_profile, "#00c800", ["converted"]),
        (b"?", "#c80000", ["unusable"]),
    ):
        Image.fromarray(STRIPES).save("tagged.png", icc_profile=profile)
        result = palette("tagged.png", 3)
        assert result.names[0] == expected_color
        for warning, expected_text in zip(result.warnings, expected_warnings, strict=True):
            assert expected_text in warning


@pytest.mark.parametrize("side_length", [16_000, 100_000])
def test_excessive_pixel_count_is_rejected_from_the_header(working_directory, side_length):
    pillow_limit = Image.MAX_IMAGE_PIXELS
    png = (working_directory / "in.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", side_length, side_length) + png[24:29]
    (working_directory / "huge.png").write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    assert f"{side_length**2:,} pixels, and the limit is 250,000,000" in run_command("palette huge.png", 2).stderr
    assert pillow_limit == Image.MAX_IMAGE_PIXELS


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (np.zeros(5), "shape"),
        (np.zeros((3, 9, 9)), "shape"),
        (STRIPES - 300.0, "from -300"),
        (STRIPES * np.nan, "nan"),
        (None, "shape"),
    ],
)
def test_array_that_is_not_an_image_is_rejected(source, message):
    with pytest.raises(InputError, match=message):
        palette(source)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("in.png -o out.jpg", "JPEG"),
        ("in.png -o in.png", "never overwritten"),
        ("in.png -k 0", "at least 1"),
        ("in.png -k auto", "such as 8"),
        ("in.png -k 5000", "at most 4,096"),
        ("in.png -k 300 -o out.gif --save p.json", "at most 256"),
        ("in.png -o - --json", "standard output"),
        ("absent.png", "does not exist"),
        ("text.png", "not an image"),
        ("truncated.png -o out.png", "corrupt or truncated"),
    ],
)
def test_command_rejects_invalid_arguments_and_writes_nothing(working_directory, arguments, message):
    (working_directory / "text.png").write_text("a,b\n1,2\n")
    (working_directory / "truncated.png").write_bytes((working_directory / "in.png").read_bytes()[:900])
    assert message in run_command(f"palette {arguments}", 2).stderr
    assert {path.name for path in working_directory.iterdir()} == {"in.png", "text.png", "truncated.png"}


def test_command_supports_pipes_and_json(working_directory):
    piped = run_command("palette - -k 4 -o -", input=(working_directory / "in.png").read_bytes())
    entries = json.loads(run_command("palette in.png -k 4 --json").stdout)["colours"]
    colors, sizes = np.unique(read_pixels(io.BytesIO(piped.stdout_bytes)).reshape(-1, 3), axis=0, return_counts=True)
    assert sorted((entry["rgb"], entry["size"]) for entry in entries) == list(zip(colors.tolist(), sizes, strict=True))
    assert all(entry["hex"] in piped.stderr for entry in entries)


def test_saved_palette_recolors_other_images(working_directory):
    (working_directory / "in.png").rename("<b>$in$.png")
    run_command("palette <b>$in$.png -k 6 -o first.png --save p.json --report r.html --plot p.svg")
    page = (working_directory / "r.html").read_text()
    svg = (working_directory / "p.svg").read_text()
    assert "&lt;b&gt;$in$.png" in page
    assert all(code in page and code in svg for code in load("p.json").names)

    run_command("predict p.json <b>$in$.png -o second.png --fail-on-drift")
    assert_array_equal(read_pixels("second.png"), read_pixels("first.png"))

    Image.fromarray(STRIPES).save("stripes.png")
    assert "fits this image poorly" in run_command("predict p.json stripes.png -o out.png --fail-on-drift", 3).stdout
    assert not (working_directory / "out.png").exists()

    palette_path = working_directory / "p.json"
    palette_path.write_text(palette_path.read_text().replace("#", "", 1))
    assert "codes such as" in run_command("predict p.json stripes.png", 2).stderr
