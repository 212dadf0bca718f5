"""Topic quality on labelled documents, and the time of the whole command, against scikit-learn's TF-IDF and LSA.

    python benchmarks/text.py quality DATA [--embed MODEL]
    python benchmarks/text.py speed DATA

DATA holds text/*.csv, each with the columns `text` and `label`.
"""

import argparse
import json
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from timing import measure_best_time, print_header, print_machine, print_row, run_python

SCIKIT_LEARN_SCRIPT = """
import json, sys
import numpy as np, polars as pl
from sklearn.cluster import KMeans
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

table, k, seed = pl.read_csv(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
terms = TfidfVectorizer(max_df=0.5, min_df=5, stop_words="english", dtype=np.float32).fit_transform(table["text"])
labels = KMeans(k, random_state=seed).fit_predict(normalize(TruncatedSVD(100, random_state=seed).fit_transform(terms)))
if "--label" in sys.argv:
    from sklearn.metrics import normalized_mutual_info_score
    print(json.dumps({"evaluation": {"nmi": normalized_mutual_info_score(table["label"].to_numpy(), labels)}}))
"""


def build_kentroid_command(file: Path, k: int, seed: int = 0) -> list[object]:
    return ["-m", "kentroid", "cluster", file, "--text", "text", "-k", k, "--seed", seed]


def build_scikit_learn_command(file: Path, k: int, seed: int = 0) -> list[object]:
    return ["-c", SCIKIT_LEARN_SCRIPT, file, k, seed]


def run_command(command: list[object], *options: str) -> bytes:
    return run_python([*command, *options], stderr=subprocess.DEVNULL).stdout


def measure_nmi(command: list[object], *options: str) -> float:
    return json.loads(run_command(command, "--label", "label", "--json", *options))["evaluation"]["nmi"]


def benchmark_quality(files: list[Path], seed_count: int, embed: str | None) -> None:
    print_header("file", "k", "kentroid NMI", "scikit-learn NMI", *([embed] if embed else []))
    for file in files:
        k = pl.read_csv(file)["label"].n_unique()
        scores = [
            [measure_nmi(method(file, k, seed)) for seed in range(seed_count)]
            for method in (build_kentroid_command, build_scikit_learn_command)
        ]
        cells = [
            f"{np.mean(seed_scores):.3f} ({min(seed_scores):.3f} to {max(seed_scores):.3f})" for seed_scores in scores
        ]
        print_row(
            file.name,
            k,
            *cells,
            *([f"{measure_nmi(build_kentroid_command(file, k), '--embed', embed):.3f}"] if embed else []),
        )


def upsample_documents(table: pl.DataFrame, document_count: int) -> pl.DataFrame:
    """Join halves of two documents of one label. Exact copies would favor kentroid, which deduplicates."""
    rng = np.random.default_rng(0)
    rows = []
    groups = {label: [text.split(" ") for text in group["text"]] for (label,), group in table.group_by("label")}
    for label in table["label"].gather(rng.integers(len(table), size=document_count)):
        first, second = (groups[label][index] for index in rng.integers(len(groups[label]), size=2))
        rows.append((" ".join(first[: len(first) // 2] + second[len(second) // 2 :]), label))
    return pl.DataFrame(rows, ["text", "label"], orient="row")


def benchmark_speed(files: list[Path], document_count: int) -> None:
    print_header("made from", "documents", "k", "kentroid s", "scikit-learn s", "ratio", "kentroid NMI", "its NMI")
    with tempfile.TemporaryDirectory() as directory:
        for source in files:
            table, file = pl.read_csv(source), Path(directory, source.name)
            k = table["label"].n_unique()
            upsample_documents(table, document_count).write_csv(file)
            commands = build_kentroid_command(file, k), build_scikit_learn_command(file, k)
            # Scoring against the labels is not timed, so it has a separate run, which is also the warm-up.
            scores = [f"{measure_nmi(command):.3f}" for command in commands]
            kentroid_seconds, peer_seconds = (
                measure_best_time(partial(run_command, command), 4.5)[0] for command in commands
            )
            times = f"{kentroid_seconds:.2f}", f"{peer_seconds:.2f}", f"{peer_seconds / kentroid_seconds:.1f}x"
            print_row(source.name, f"{document_count:,}", k, *times, *scores)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["quality", "speed"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--embed", metavar="MODEL")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--documents", type=int, default=100_000)
    options = parser.parse_args()
    print_machine()
    paths = sorted((options.data / "text").glob("*.csv"))
    if options.part == "quality":
        benchmark_quality(paths, options.seeds, options.embed)
    else:
        benchmark_speed(paths, options.documents)
