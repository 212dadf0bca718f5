"""Image decoding and encoding. The tests of `palette` cover formats, orientation and color profiles."""

import io

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from kentroid.core.errors import InputError
from kentroid.io.image import read_image
from kentroid.io.image_output import encode_image

COLORS = np.array([[200, 0, 0], [0, 0, 200]], np.uint8)


def test_pillow_pixel_limit_does_not_apply_and_is_restored(tmp_path, monkeypatch):
    Image.new("RGB", (10, 10)).save(tmp_path / "in.png")
    (tmp_path / "truncated.png").write_bytes((tmp_path / "in.png").read_bytes()[:45])
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert read_image(tmp_path / "in.png").pixels.shape == (10, 10, 3)
    with pytest.raises(InputError, match="corrupt or truncated"):
        read_image(tmp_path / "truncated.png")
    assert Image.MAX_IMAGE_PIXELS == 10


@pytest.mark.parametrize("image_format", ["png", "webp", "tif", "gif"])
def test_encoding_preserves_colors_and_transparency(image_format):
    labels = np.array([[0, 1, -1]], np.int16)
    alpha = np.array([[255, 255, 0]], np.uint8)
    image = read_image(Image.open(io.BytesIO(encode_image(labels, COLORS, alpha, image_format))))
    assert_array_equal(image.pixels[0, :2, :3], COLORS)
    assert_array_equal(image.alpha, alpha)


@pytest.mark.parametrize(("image_format", "expected_message"), [("bmp", "no transparency"), ("gif", "no partly")])
def test_format_without_alpha_channel_is_rejected(image_format, expected_message):
    with pytest.raises(InputError, match=expected_message):
        encode_image(np.array([[0, 1]], np.int16), COLORS, np.array([[255, 128]], np.uint8), image_format)
