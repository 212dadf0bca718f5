"""Rendering of results: terminal text, HTML, plots and animations.

The `*_data` modules and `heatmap` reduce a result to the values that are shown. `html` and `plots` render those values,
and are the only parts that import Jinja or Matplotlib.
"""
