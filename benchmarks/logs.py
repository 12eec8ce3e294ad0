"""Log templates against Drain3 at its defaults: accuracy, and the whole command's speed on one core."""

import itertools
import random
import re
import string
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from drain3 import TemplateMiner
from drain3.template_miner_config import TemplateMinerConfig

from benchmarks.log_systems import LAYOUTS, compute_grouping_accuracy, generate_shop_log
from benchmarks.measure import measure_command, measure_cpu_seconds, print_header, print_row

LINE_COUNT = 5_000_000
NOVEL_LINE_COUNT = 1_000_000
BASELINE_LINE_COUNT = 50_000


def label_with_drain(lines):
    miner = TemplateMiner(config=TemplateMinerConfig())
    return [miner.add_log_message(line.rstrip())["cluster_id"] for line in lines]


def label_with_command(path, count):
    measure_command("run", path, "--labels", labels := path.with_suffix(".parquet"))
    table = pq.read_table(labels)
    record_indices = np.searchsorted(table["line"].to_numpy(), np.arange(1, count + 1), "right") - 1
    return table["cluster"].to_numpy()[record_indices].tolist()


def randomize_digits(lines, count):
    """Yield copies of `lines`, at most `count` lines in all, with random digits after column 32."""
    text = np.frombuffer("".join(lines).encode(), np.uint8).copy()
    columns = np.concatenate([np.arange(len(line.encode())) for line in lines])
    digits = np.flatnonzero((text - np.uint8(48) < 10) & (columns >= 32))
    rng = np.random.default_rng(0)
    for _ in range(count // len(lines)):
        text[digits] = rng.integers(48, 58, len(digits))
        yield text.tobytes().decode()


def inject_novel_lines(lines, transform_line):
    """Yield a stream in which `transform_line` adds random words to every tenth line."""
    rng = random.Random(0)
    stream = (
        line for text in randomize_digits(lines, NOVEL_LINE_COUNT) for line in text.splitlines(keepends=True)
    )
    for line_index, line in enumerate(stream):
        yield (
            line
            if line_index % 10
            else transform_line(line, lambda: "".join(rng.choices(string.ascii_lowercase, k=8)))
        )


def benchmark_speed(name, path, texts, *options):
    with path.open("w") as file:
        file.writelines(texts)
    with path.open() as file:
        initial_lines = list(itertools.islice(file, BASELINE_LINE_COUNT))
        count = len(initial_lines) + sum(1 for _ in file)
    baseline_rate = len(initial_lines) / measure_cpu_seconds(lambda: label_with_drain(initial_lines), 1)[0]
    best_usage = min(
        (measure_command("run", path, *options) for _ in range(2)), key=lambda usage: usage.cpu_seconds
    )
    print_row(
        name,
        f"{count:,}",
        best_usage.cpu_seconds,
        round(count / best_usage.cpu_seconds),
        round(baseline_rate),
        count / best_usage.cpu_seconds / baseline_rate,
        best_usage.peak_megabytes,
    )


def run_suite(data_directory):
    generated_logs = {
        "shop, " + name: generate_shop_log(LAYOUTS[name]) for name in ("spring", "syslog", "json", "epoch")
    }
    public_logs = {
        path.stem: (
            re.findall(r".*\n", path.read_text().rstrip() + "\n"),
            np.loadtxt(path.with_suffix(".labels")),
        )
        for path in sorted(data_directory.glob("logs/*.log") if data_directory else ())
    }
    with tempfile.TemporaryDirectory() as temporary_directory:
        path = Path(temporary_directory, "input.log")
        print_header("log", "GA", "FGA", "Drain3 GA", "Drain3 FGA")
        for name, (lines, truth) in (public_logs | generated_logs).items():
            path.write_text("".join(lines))
            print_row(
                name,
                *compute_grouping_accuracy(truth, label_with_command(path, len(lines))),
                *compute_grouping_accuracy(truth, label_with_drain(lines)),
            )

        print()
        print_header("stream", "lines", "CPU s", "lines/s", "Drain3 lines/s", "× Drain3", "peak MB")
        shop = generate_shop_log(LAYOUTS["spring"], 20_000)[0]
        mixed = [line for lines, _ in (public_logs or generated_logs).values() for line in lines]
        random.Random(0).shuffle(mixed)
        benchmark_speed("all systems, shuffled", path, randomize_digits(mixed, LINE_COUNT))
        benchmark_speed(
            "the same, with --labels",
            path,
            randomize_digits(mixed, LINE_COUNT),
            "--labels",
            path.with_suffix(".parquet"),
        )
        benchmark_speed("one application", path, randomize_digits(shop, LINE_COUNT))
        benchmark_speed(
            "a tenth end in a new word",
            path,
            inject_novel_lines(mixed, lambda line, generate_word: f"{line.rstrip()} {generate_word()}\n"),
        )
        novel_messages = inject_novel_lines(
            mixed,
            lambda _, generate_word: (
                f"2024-03-19 10:00:00 INFO {' '.join(generate_word() for _ in range(6))}\n"
            ),
        )
        benchmark_speed("a tenth are new messages", path, novel_messages)
