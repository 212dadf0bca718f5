"""Helpers for tests that examine Matplotlib axes."""

from matplotlib.figure import Figure


def create_axes():
    return Figure().subplots()


def get_texts(ax):
    return [text.get_text() for text in ax.texts]
