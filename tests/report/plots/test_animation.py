import polars as pl
from PIL import Image
from support.customers import make_customers

from kentroid import segment
from kentroid.report.animation_data import build_animation_data
from kentroid.report.colors import get_cluster_colors


def test_gif_has_every_frame_and_the_exact_cluster_colors():
    table = make_customers().with_columns(w=pl.col("id") % 3)
    segmentation = segment(table, 3, weights="w", label="group", test_size=0.2)
    segmentation.animate("a.gif")
    with Image.open("a.gif") as gif:
        assert gif.n_frames == len(build_animation_data(segmentation).frames)
        gif.seek(gif.n_frames - 1)
        colors = {"#" + bytes(rgb).hex() for _count, rgb in gif.convert("RGB").getcolors()}
    assert {"#ffffff", *get_cluster_colors(3)} <= colors
