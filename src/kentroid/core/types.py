"""Type aliases for arrays and paths."""

import os

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
IntArray = NDArray[np.integer]
Labels = NDArray[np.int32]
Precision = type[np.float32] | type[np.float64]
PathLike = str | os.PathLike[str]
