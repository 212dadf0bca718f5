"""The time from pressing Step until the explorer has drawn the step, at 100,000 points in headless Chromium.

python benchmarks/explorer.py
"""

import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

from timing import format_milliseconds, print_header, print_machine, print_row

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.chromium import CHROMIUM_SKIP_REASON, launch_chromium

STEP_COUNT = 40

# The clock stops in the first task after the frame that shows the response has been rendered.
STEP_TIMER_SCRIPT = """() => new Promise((resolve) => {
    const start = performance.now();
    document.getElementById("step").click();
    const observer = new MutationObserver(() => {
        observer.disconnect();
        requestAnimationFrame(() => setTimeout(() => resolve((performance.now() - start) / 1000)));
    });
    observer.observe(document.body, { attributeFilter: ["aria-busy"] });
})"""


def measure_step_times(page: Any, k: int) -> list[float]:
    for action in (
        lambda: page.select_option("#source", "many"),
        lambda: page.click("#clusters-view"),
        lambda: page.select_option("#init", "random"),
        lambda: page.fill("#k", str(k)),
    ):
        action()
        page.wait_for_selector("body[aria-busy=false]")
    times: list[float] = []
    while len(times) < STEP_COUNT:
        if page.get_attribute("#step", "aria-disabled") == "true":
            page.click("#reseed")
            page.wait_for_selector("body[aria-busy=false]")
        times.append(page.evaluate(STEP_TIMER_SCRIPT))
    return times


def main() -> None:
    if CHROMIUM_SKIP_REASON:
        sys.exit(f"This benchmark cannot run: {CHROMIUM_SKIP_REASON}.")
    print_machine()
    print_header("window", "k", "median ms", "slowest ms")
    command = [sys.executable, "-m", "kentroid", "explore", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            url = server.stdout.readline()
            with launch_chromium() as browser:
                for width, height, pixel_ratio in ((1280, 720, 1), (1920, 1080, 1), (1440, 900, 2)):
                    page = browser.new_page(
                        viewport={"width": width, "height": height}, device_scale_factor=pixel_ratio
                    )
                    page.goto(url)
                    for k in (2, 8, 50):
                        times = measure_step_times(page, k)
                        window = f"{width} x {height} at {pixel_ratio}x"
                        print_row(
                            window, k, format_milliseconds(statistics.median(times)), format_milliseconds(max(times))
                        )
                    page.close()
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
