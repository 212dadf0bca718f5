"""The system's Chromium, for tests and benchmarks of HTML pages."""

import os
import shutil
from contextlib import contextmanager
from importlib.util import find_spec

_EXECUTABLE_PATH = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
_IS_AVAILABLE = _EXECUTABLE_PATH is not None and find_spec("playwright") is not None
CHROMIUM_SKIP_REASON = None if _IS_AVAILABLE else "requires the playwright package, and chromium on PATH"


@contextmanager
def launch_chromium():
    from playwright.sync_api import sync_playwright

    is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # Chromium's sandbox does not start as root.
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=_EXECUTABLE_PATH, chromium_sandbox=not is_root)
