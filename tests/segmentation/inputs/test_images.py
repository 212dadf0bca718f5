import base64
import io
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from support.input_kinds import make_images

from kentroid import InputError, segment

IMAGES, _ = make_images()


def test_images_are_clustered_by_unscaled_pixel_values(tmp_path):
    np.save(tmp_path / "images.npy", IMAGES)
    segmentation = segment(tmp_path / "images.npy", 3)
    flattened = segment(IMAGES.reshape(len(IMAGES), -1), 3, scale="none")
    assert_allclose(segmentation.distances, flattened.distances)
    assert len(segmentation.features) == 20


@pytest.mark.parametrize("metric", [None, "cosine"])
@pytest.mark.parametrize("has_channels", [False, True])
def test_report_shows_each_mean_image(has_channels, metric, tmp_path):
    channel_factors = np.array([1, 0.5, 0]) if has_channels else np.ones(3)
    segmentation = segment(IMAGES[..., None] * channel_factors if has_channels else IMAGES, 3, metric=metric)
    segmentation.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    encoded_images = re.findall(r'"k-center" src="data:image/png;base64,([^"]+)', page)
    assert len(encoded_images) == 3
    for cluster, encoded_image in enumerate(encoded_images):
        mean_image = IMAGES[segmentation.labels == cluster].mean(axis=0)[..., None] * channel_factors
        actual = Image.open(io.BytesIO(base64.b64decode(encoded_image)))
        assert_allclose(actual, 255 * mean_image / IMAGES.max(), atol=0.51)


def test_channel_axis_may_be_first_and_pixels_may_be_boolean():
    color_images = np.stack([IMAGES, IMAGES // 2, IMAGES // 3], axis=1)
    channels_first = segment(color_images, 3)
    channels_last = segment(np.moveaxis(color_images, 1, 3), 3)
    assert_allclose(channels_first.description.center_images, channels_last.description.center_images)
    assert_array_equal(segment(IMAGES > 99, 3).labels, channels_first.labels)


def test_predict_rejects_images_of_another_shape():
    with pytest.raises(InputError, match="are 5 x 4, and the model's are 4 x 5"):
        segment(IMAGES, 3).predict(IMAGES.swapaxes(1, 2))
