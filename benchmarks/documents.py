"""The whole command on documents, labels included, against HashingVectorizer + MiniBatchKMeans.

The streams are built from the labeled corpora in `docs/` of the data directory. The baseline buffers its
hashed batches in memory, so it tokenizes once.
"""

import json
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.metrics import normalized_mutual_info_score

from benchmarks.measure import measure_command, measure_process, print_header, print_row
from stream_connectors import open_source, read_all

CASES = [("20ng", 100_000), ("gnews", 400_000), ("lenta", 400_000), ("snippets", 400_000)]
BASELINE_SETTINGS = [(1 << 18, 4096), (1 << 16, 16384)]
BASELINE_SCRIPT = """
import sys, numpy as np, pyarrow as pa, pyarrow.parquet as pq
from sklearn.cluster import MiniBatchKMeans
from sklearn.feature_extraction.text import HashingVectorizer
source, labels, k, features, size = *sys.argv[1:3], *map(int, sys.argv[3:])
hasher = HashingVectorizer(n_features=features, stop_words="english", alternate_sign=False, dtype=np.float32)
model, buffered = MiniBatchKMeans(k, batch_size=size, compute_labels=False, n_init=1, random_state=0), []
for batch in pq.ParquetFile(source).iter_batches(size):
    buffered.append(hasher.transform(batch["text"].to_pylist()))
    model.partial_fit(buffered[-1])
pq.write_table(pa.table({"cluster": np.concatenate([model.predict(rows) for rows in buffered])}), labels)
"""


def splice_documents(path, count, seed=0):
    """Return `count` documents, each joining halves of two documents of one topic, and their topics."""
    rng = np.random.default_rng(seed)
    table = pq.read_table(path).sort_by("label")
    topics = table["label"].to_numpy()
    words = [text.split(" ") for text in table["text"].to_pylist()]
    prefixes = [" ".join(w[: len(w) // 2]) for w in words]
    suffixes = [" ".join(w[len(w) // 2 :]) for w in words]
    first = rng.integers(len(words), size=count)
    second = rng.integers(*(np.searchsorted(topics, topics[first], side) for side in ("left", "right")))
    return pa.table(
        {"text": [f"{prefixes[a]} {suffixes[b]}" for a, b in zip(first, second, strict=True)]}
    ), topics[first]


def compute_nmi(truth, labels):
    return normalized_mutual_info_score(truth, pq.read_table(labels)["cluster"].fill_null(-1).to_numpy())


def benchmark_speed(data_directory, temporary_directory):
    print_header(
        "corpus",
        "documents",
        "k",
        "CPU s",
        "× baseline",
        "NMI",
        "baseline NMI",
        "peak MB",
        "baseline peak MB",
    )
    source = temporary_directory / "input.parquet"
    labels = temporary_directory / "labels.parquet"
    for name, count in CASES:
        texts, truth = splice_documents(data_directory / "docs" / f"{name}.parquet", count)
        pq.write_table(texts, source)
        k = len(set(truth))
        baseline_runs = (
            (
                measure_process(sys.executable, "-c", BASELINE_SCRIPT, source, labels, k, *settings),
                compute_nmi(truth, labels),
            )
            for settings in BASELINE_SETTINGS
        )
        baseline_usage, baseline_nmi = min(
            baseline_runs, key=lambda baseline_run: baseline_run[0].cpu_seconds
        )
        for displayed_k, options in ((k, ["-k", k]), ("found", [])):
            arguments = ["run", source, "--text", "text", "--labels", labels, *options]
            best_usage = min(
                (measure_command(*arguments) for _ in range(2)), key=lambda usage: usage.cpu_seconds
            )
            figures = (
                best_usage.cpu_seconds,
                baseline_usage.cpu_seconds / best_usage.cpu_seconds,
                compute_nmi(truth, labels),
                baseline_nmi,
            )
            print_row(
                name,
                count,
                displayed_k,
                *figures,
                round(best_usage.peak_megabytes),
                round(baseline_usage.peak_megabytes),
            )


def compute_word_f1(actual, expected):
    actual, expected = (Counter(re.findall(r"\w+", text.lower())) for text in (actual, expected))
    return 2 * (actual & expected).total() / (actual.total() + expected.total())


def benchmark_text_extraction(data_directory):
    truth = json.loads((data_directory / "html-truth.json").read_text())
    pages = [
        page
        for batch in read_all([open_source(data_directory / "html")])
        for page in batch.records.to_pylist()
    ]
    scores = [compute_word_f1(page["text"], truth[Path(page["file"]).name]["text"]) for page in pages]
    print_header("pages", "mean word F1 of the main text", "minimum")
    print_row(len(pages), float(np.mean(scores)), min(scores))


def run_suite(data_directory):
    with tempfile.TemporaryDirectory() as temporary_directory:
        benchmark_speed(Path(data_directory), Path(temporary_directory))
    print()
    benchmark_text_extraction(Path(data_directory))
