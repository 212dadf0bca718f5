"""The command-line interface, which only parses options and prints results.

Everything that imports NumPy is imported lazily. Help and usage errors are then immediate, and `main` can set the
environment variables that native libraries read when they are loaded.
"""

from kentroid.cli.app import main

__all__ = ["main"]
