"""The names of the plot views and output formats, which can be validated without importing NumPy or Matplotlib."""

import os
from pathlib import Path

from kentroid.core.errors import InputError
from kentroid.core.messages import Message, Parameter
lazy from kentroid.core.types import PathLike

CLUSTER_VIEWS = ("clusters", "sizes", "profiles", "centers", "silhouettes", "confusion")
CRITERION_VIEWS = ("wcss", "silhouette", "calinski_harabasz", "davies_bouldin", "gap")
TABLE_VIEWS = ("points", "correlations")
PALETTE_VIEWS = ("colours",)

UNAVAILABLE_VIEW_MESSAGES = {
    "confusion": Message(t"A confusion matrix needs known classes. Name their column with {Parameter('label')}."),
    "profiles": Message(
        t"These clusters have no means to compare. Name columns with {Parameter('describe')}, or choose another view."
    ),
    "centers": Message("The 'centers' view needs an array of images. Choose another view."),
    "correlations": Message(t"Correlations need two numeric inputs. Select them with {Parameter('columns')}."),
}

_OUTPUT_FORMATS = {"plot": ("png", "svg", "pdf"), "report": ("html", "htm"), "animate": ("gif",), "centers": ("npy",)}


def get_output_format(output_name: str, path: PathLike) -> str:
    """Return the file format of `path`, or raise `InputError` if the output does not support it.

    `output_name` is a key of `_OUTPUT_FORMATS`. The path "-" is a PNG on standard output, which only a plot accepts.
    """
    supported_formats = _OUTPUT_FORMATS[output_name]
    file_format = "png" if os.fspath(path) == "-" else Path(path).suffix[1:].lower()
    if file_format not in supported_formats:
        extensions = " or ".join(f".{name}" for name in supported_formats)
        raise InputError(
            t"{Parameter(output_name)} cannot write {os.fspath(path)!r}. Use a file name that ends in {extensions}."
        )
    return file_format
