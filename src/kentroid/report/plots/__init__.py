"""Matplotlib figures and animations. `draw_*` functions draw on given axes, and `plot_*` functions compose figures."""
