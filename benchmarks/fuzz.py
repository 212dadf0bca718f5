"""Run the trials of support.fuzzing for longer, in a child process with time and memory limits. POSIX only.

    python benchmarks/fuzz.py --seconds 60 --first 1000     # every kind in turn
    python benchmarks/fuzz.py models random_tables
    python benchmarks/fuzz.py models --first 17 --count 1 --keep failures/

Each distinct failure is printed once, with the trials and seeds that reproduce it.
"""

import argparse
import multiprocessing
import os
import resource
import shutil
import sys
import tempfile
import time
import traceback
from collections import Counter, defaultdict
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))
os.environ |= {"OMP_NUM_THREADS": "1", "POLARS_MAX_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "RUST_BACKTRACE": "0"}

from support.fuzzing import TRIALS, run_trial

TIMEOUT_SECONDS = 30  # Includes compilation.
MEMORY_LIMIT_BYTES = 3 << 30


def serve_trials(pipe):
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    while True:
        trial_name, seed, directory = pipe.recv()
        with open(directory / "stderr", "w+", errors="replace") as stderr:  # Compiled libraries bypass sys.stderr.
            os.dup2(stderr.fileno(), 2)
            try:
                response = "accepted" if run_trial(trial_name, seed, directory) else "rejected", ""
            except BaseException as error:  # A panic is not an Exception.
                frames = [
                    frame
                    for frame in traceback.extract_tb(error.__traceback__)
                    if "site-packages" not in frame.filename
                ]
                locations = [f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames[:-5:-1]]
                response = (
                    f"{type(error).__name__} at {locations[0]}",
                    f"{str(error)[:300]!r} from {' '.join(locations[1:])}",
                )
            stderr.seek(0)
            stderr_text = stderr.read(300)
        pipe.send(("unexpected stderr output", repr(stderr_text)) if stderr_text and not response[1] else response)


class TrialProcess:
    def __init__(self):
        context = multiprocessing.get_context("spawn")
        self.pipe, child_pipe = context.Pipe()
        self.process = context.Process(target=serve_trials, args=[child_pipe], daemon=True)
        self.process.start()
        child_pipe.close()

    def run_trial(self, trial_name, seed, directory):
        self.pipe.send((trial_name, seed, directory))
        try:
            if self.pipe.poll(TIMEOUT_SECONDS):
                return self.pipe.recv()
            response = "hang", f"over {TIMEOUT_SECONDS} s"
        except EOFError:
            response = f"crash in {trial_name}", repr((directory / "stderr").read_text(errors="replace")[:300])
        self.process.kill()
        self.__init__()
        return response


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kinds", nargs="*", default=list(TRIALS), help=", ".join(TRIALS))
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=10**9, help="the maximum number of seeds per trial")
    parser.add_argument("--keep", type=Path, help="a directory for the files of failed trials")
    options = parser.parse_args()
    child = TrialProcess()
    deadline = time.monotonic() + options.seconds
    counts = defaultdict(Counter)
    failures = defaultdict(list)
    details = {}
    for seed, trial_name in (
        (seed, trial_name)
        for seed in range(options.first, options.first + options.count)
        for trial_name in dict.fromkeys(options.kinds)
    ):
        if time.monotonic() > deadline:
            break
        with tempfile.TemporaryDirectory() as directory:
            outcome, detail = child.run_trial(trial_name, seed, Path(directory))
            counts[trial_name]["failed" if detail else outcome] += 1
            if detail:
                failures[outcome].append(f"{trial_name}-{seed}")
                details.setdefault(outcome, detail)
                if options.keep:
                    shutil.copytree(directory, options.keep / f"{trial_name}-{seed}", dirs_exist_ok=True)
    for outcome, trials in failures.items():
        print(f"{outcome}, {len(trials)} times ({' '.join(trials[:4])})\n    {details[outcome]}")
    for trial_name, count in counts.items():
        outcome_counts = ", ".join(f"{count[outcome]} {outcome}" for outcome in ("accepted", "rejected", "failed"))
        print(f"{trial_name}: {count.total()} inputs, {outcome_counts}")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
