"""Archive states, models and a recording in the current format: `python -m tests.state.write_archives`.

Run it once, when a format version is released. It never replaces an archive. Each case is a directory
with its inputs and a `case.json` that holds what this release shows, and what it gives after resuming.
"""

import gzip
import json
import shutil
import signal
import subprocess
import tarfile
import tempfile
from contextlib import chdir, suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import stream_cluster as sc
from stream_cluster.core.serialization import FORMAT_VERSION
from tests.state.archive_support import (
    ARCHIVE_DIRECTORY,
    ARCHIVED_BROKER,
    ARCHIVED_ROOT,
    CUSTOM_MODEL_SOURCE,
    append_messages,
    relocate_case,
    replace_in_checkpoints,
    start_mock_broker,
    summarize_snapshot,
)
from tests.streams import CLI_COMMAND, generate_lines, start_daemon_process, wait_until

INITIAL_COUNT = 1200
TOTAL_COUNT = 1500
SMALL_SAMPLE = ["--sample", "100"]
SMALL_MODEL = [*SMALL_SAMPLE, "--budget", "30"]


def generate_rows(count, seed=0):
    """Three groups in mixed columns, with missing values, a time, and a few known labels."""
    rng = np.random.default_rng(seed)
    return [
        {
            "x": round(20 * (group == 1) + rng.normal(), 1),
            "y": None if index % 50 == 7 else round(20 * (group == 2) + rng.normal(), 1),
            "color": ("red", "green", "blue")[group],
            "time": 1_700_000_000 + 10 * index,
            "known": "abc"[group] if index % 10 == 0 else None,
        }
        for index, group in enumerate(rng.integers(3, size=count).tolist())
    ]


def format_json_lines(rows):
    return [json.dumps(row) + "\n" for row in rows]


def generate_embedded_lines():
    rng = np.random.default_rng(0)
    rows = [json.loads(line) for line in generate_lines("docs", TOTAL_COUNT)]
    topics = rng.integers(3, size=TOTAL_COUNT)
    vectors = 9 * np.eye(3, 32)[topics] + rng.integers(2, size=(TOTAL_COUNT, 32))
    return format_json_lines(row | {"vector": v} for row, v in zip(rows, vectors.tolist(), strict=True))


def generate_csv_lines():
    pyarrow.csv.write_csv(pa.Table.from_pylist(generate_rows(TOTAL_COUNT)), sink := pa.BufferOutputStream())
    return sink.getvalue().to_pybytes().decode().splitlines(keepends=True)


def run_command(*arguments, **options):
    return subprocess.run([*CLI_COMMAND, *arguments], check=True, stdout=subprocess.PIPE, **options).stdout


def show_state():
    return json.loads(run_command("show", "state", "--json"))


def finish_case(resume_arguments, **fields):
    """Name the largest cluster, and record what `show` and a resumed run give."""
    run_command("rename", "state", str(show_state()["clusters"][0]["id"]), "Largest")
    case = {"shown": show_state(), "resume": resume_arguments, **fields}
    shutil.copytree("state", "backup")
    resumed = json.loads(run_command("run", *resume_arguments, "--state", "state", "--json"))
    shutil.rmtree("state")
    Path("backup").rename("state")
    return case | {"resumed": summarize_snapshot(resumed)}


def write_growing_file(name, lines, *options, resume_options=(), **fields):
    """The file grows after the state is written, so that resuming needs the saved position."""
    Path(name).write_text("".join(lines[:INITIAL_COUNT]))
    run_command("run", name, "--state", "state", *options, *resume_options)
    Path(name).write_text("".join(lines))
    return finish_case([name, *resume_options], **fields)


def write_table(*options, **fields):
    lines = format_json_lines(generate_rows(TOTAL_COUNT))
    roles = ["--time", "time", *(() if "--known" in options else ("--ignore", "known"))]
    return write_growing_file("rows.jsonl", lines, *roles, *SMALL_MODEL, *options, **fields)


def write_log(*options, **fields):
    return write_growing_file(
        "app.log", generate_lines("logs", TOTAL_COUNT), *SMALL_SAMPLE, *options, **fields
    )


def write_documents(*options, **fields):
    lines = generate_lines("docs", TOTAL_COUNT)
    return write_growing_file("news.jsonl", lines, "--text", "text", *SMALL_MODEL, *options, **fields)


def write_overrides():
    lines = generate_lines("logs", TOTAL_COUNT)
    Path("app.log").write_text("".join(lines[:INITIAL_COUNT]))
    run_command("run", "app.log", "--state", "state", *SMALL_SAMPLE)
    ids = [str(cluster["id"]) for cluster in show_state()["clusters"]]
    run_command("merge", "state", ids[2], ids[3])
    run_command("rename", "state", ids[2], "Merged")
    run_command("mute", "state", ids[1])
    Path("app.log").write_text("".join(lines))
    return finish_case(["app.log"])


def write_rotated_log():
    lines = generate_lines("logs", TOTAL_COUNT)
    Path("app.log.1.gz").write_bytes(gzip.compress("".join(lines[:600]).encode(), mtime=0))
    Path("app.log").write_text("".join(lines[600:INITIAL_COUNT]))
    run_command("run", "app.log*", "--state", "state", *SMALL_SAMPLE)
    Path("app.log").write_text("".join(lines[600:]))
    return finish_case(["app.log*"])


def write_parquet_directory():
    Path("rows").mkdir()
    table = pa.Table.from_pylist(generate_rows(TOTAL_COUNT)).select(["x", "y"])
    pq.write_table(table[:INITIAL_COUNT], "rows/a.parquet")
    run_command("run", "rows", "--state", "state", *SMALL_MODEL)
    pq.write_table(table[INITIAL_COUNT:], "rows/b.parquet")
    return finish_case(["rows"])


def write_page_directory():
    Path("pages").mkdir()
    for index, line in enumerate(generate_lines("docs", 75)):
        if index == 60:
            run_command("run", "pages", "--state", "state", *SMALL_MODEL)
        text = json.loads(line)["text"]
        Path(f"pages/{index:02}.html").write_text(f"<html><body><p>{text}. {text}.</p></body></html>")
    return finish_case(["pages"])


def write_spooled_input():
    lines, options = generate_lines("logs", TOTAL_COUNT), ["--labels", "labels.csv"]
    piped = "".join(lines[:INITIAL_COUNT]).encode()
    run_command("run", "-", "--state", "state", *SMALL_SAMPLE, *options, input=piped)
    Path("app.log").write_text("".join(lines[INITIAL_COUNT:]))
    return finish_case(["app.log"])


def write_interrupted(row_count, **options):
    """Fail after `row_count` rows, so that the last checkpoint is from the middle of the run."""

    def generate_batches():
        table = pa.Table.from_pylist(generate_rows(row_count)).select(["x", "y"])
        yield from table.to_batches(row_count // 5)
        raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        pipeline = sc.Pipeline(
            state="state", sample=100, budget=30, checkpoint_every=row_count // 5, **options
        )
        list(pipeline.run(generate_batches()))
    rows = ({"x": row["x"], "y": row["y"]} for row in generate_rows(300, seed=1))
    Path("rows.jsonl").write_text("".join(format_json_lines(rows)))
    return finish_case(["rows.jsonl"])


def write_custom_model():
    Path("custom_model.py").write_text(CUSTOM_MODEL_SOURCE)
    lines = format_json_lines({"x": row["x"], "y": row["y"]} for row in generate_rows(TOTAL_COUNT))
    options = ["--algorithm", "custom_model:CountingForel", *SMALL_MODEL]
    Path("rows.jsonl").write_text("".join(lines[:INITIAL_COUNT]))
    run_command("run", "rows.jsonl", "--state", "state", *options, "--json", stdin=subprocess.DEVNULL)
    ids = sorted(
        c["id"] for c in json.loads(run_command("run", "rows.jsonl", *options, "--json"))["clusters"]
    )
    Path("rows.jsonl").write_text("".join(lines))
    resumed = {"read": TOTAL_COUNT, "rejected": 0, "skipped": 0, "ids": ids, "names": {}, "muted": []}
    return {"shown": {"k": len(ids)}, "resume": ["rows.jsonl"], "resumed": resumed}


def write_kafka_position():
    lines = format_json_lines({"x": row["x"], "y": row["y"]} for row in generate_rows(TOTAL_COUNT))
    Path("messages.jsonl").write_text("".join(lines))
    producer, address = start_mock_broker(lines[:INITIAL_COUNT])
    run_command("run", f"kafka://{address}/points", "--state", "state", *SMALL_MODEL)
    append_messages(producer, lines[INITIAL_COUNT:])
    case = finish_case([f"kafka://{address}/points"], kafka=True)
    replace_in_checkpoints(Path("state"), {address: ARCHIVED_BROKER})
    return case | {"resume": [f"kafka://{ARCHIVED_BROKER}/points"]}


def post_lines(daemon, lines, key):
    daemon.post("/api/ingest", content="".join(lines), headers={"Idempotency-Key": key}).raise_for_status()


def write_buffered_reject():
    """A daemon that takes snapshots by record count stops while its initial records are still buffered."""
    lines = format_json_lines({"x": row["x"], "y": row["y"]} for row in generate_rows(TOTAL_COUNT))
    lines[50] = '{"x": 1, "y"\n'
    Path("rows.jsonl").write_text("".join(lines[:300]))
    options = [*SMALL_MODEL, "--snapshot-every", "5000", "--checkpoint-every", "100"]
    with start_daemon_process(Path(), "rows.jsonl", *options) as daemon:
        wait_until(lambda: len(list(Path("state").glob("checkpoint-*"))) > 1)
        daemon.stop_process(signal.SIGKILL)
    Path("rows.jsonl").write_text("".join(lines))
    return finish_case(["rows.jsonl"])


def write_inbox():
    """The daemon is killed after it has acknowledged a post that no checkpoint holds."""
    lines = generate_lines("logs", TOTAL_COUNT)
    with start_daemon_process(Path(), *SMALL_SAMPLE) as daemon:
        post_lines(daemon, lines[:INITIAL_COUNT], "first")
        daemon.wait_for_snapshot(INITIAL_COUNT)
        daemon.stop_process()
    shutil.copytree("state", "backup")
    with start_daemon_process(Path()) as daemon:
        post_lines(daemon, lines[INITIAL_COUNT:], "second")
        resumed = daemon.wait_for_snapshot(TOTAL_COUNT)
        daemon.stop_process(signal.SIGKILL)
    for path in Path("state").glob("checkpoint-*"):
        path.unlink()
    for path in Path("backup").glob("checkpoint-*"):
        path.rename(Path("state", path.name))
    shutil.rmtree("backup")
    return {"shown": show_state(), "serve": True, "resumed": summarize_snapshot(resumed)}


def write_recording(kind):
    """The recording starts after a restart, so it replays only if its saved state opens."""
    lines = (
        generate_lines(kind, TOTAL_COUNT) if kind == "logs" else format_json_lines(generate_rows(TOTAL_COUNT))
    )
    options = SMALL_SAMPLE if kind == "logs" else [*SMALL_MODEL, "--columns", "x,y"]
    with start_daemon_process(Path(), *options) as daemon:
        post_lines(daemon, lines[:INITIAL_COUNT], "first")
        daemon.wait_for_snapshot(INITIAL_COUNT)
        daemon.stop_process()
    with start_daemon_process(Path(), "--record", "recording.toml") as daemon:
        post_lines(daemon, lines[INITIAL_COUNT:], "second")
        wait_until(lambda: daemon.wait_for_snapshot(TOTAL_COUNT))
        daemon.stop_process()
    shutil.rmtree("state")
    return {"replayed": summarize_snapshot(json.loads(run_command("replay", "recording.toml", "--json")))}


def write_model(class_name, is_mixed, **parameters):
    """Learn by batch and then by record, so that the file also holds records that are still buffered."""
    model = getattr(sc, class_name)(**parameters)
    rows = [{name: row[name] for name in ("x", "y", "color")} for row in generate_rows(660)]
    if class_name == "MedoidForel":
        rows = [f"{row['color']:-<8}{index % 7}" for index, row in enumerate(rows)]
    elif not is_mixed:
        rows = [{"x0": row["x"], "x1": row["y"]} for row in rows if row["y"] is not None]
    table = pa.Table.from_pylist(rows[:500]) if class_name != "MedoidForel" else rows[:500]
    is_timed = isinstance(parameters.get("half_life"), str)
    table = table if is_mixed else np.column_stack(table.columns)
    model.learn_many(table, times=np.arange(500.0) if is_timed else None)
    for row in rows[500:520]:
        model.learn_one(row, t=500.0 if is_timed else None)
    model.save("model.npz")
    case = {"model": class_name, "rows": rows[520:], "time": 600.0 if is_timed else None}
    case["predicted"] = [model.predict_one(row) for row in case["rows"]]
    for row in case["rows"]:
        model.learn_one(row, t=case["time"])
    return case | {"resumed": [model.predict_one(row) for row in case["rows"]]}


LABELS = ["--labels", "labels.csv"]
GROUPS = {
    "tables": {
        "svd": lambda: write_table("--svd", "2"),
        "k-range": lambda: write_table("-k", "2..5", "--metric", "manhattan"),
        "half-life": lambda: write_table("--half-life", "500", resume_options=["--on-arrival", *LABELS]),
        "timed-half-life": lambda: write_table("--half-life", "2h", "--algorithm", "agglomerative"),
        "known-labels": lambda: write_table("--known", "known", resume_options=LABELS),
        "mixed-cobweb": lambda: write_table("--algorithm", "cobweb"),
        "own-partition": lambda: write_table("--recluster", "none", "-k", "3"),
        "own-concepts": lambda: write_table("--recluster", "none", "-k", "3", "--algorithm", "cobweb"),
        "named-recluster": lambda: write_table("--recluster", "em", "-k", "3", "--algorithm", "forel"),
        "pending-snapshot": lambda: write_interrupted(50_000, snapshot_every=40_000),
        "buffered-records": lambda: write_interrupted(500),
        "buffered-reject": write_buffered_reject,
        "custom-model": write_custom_model,
    },
    "texts": {
        "log-half-life": lambda: write_log(
            "--half-life", "2000", "--masks", r"cart:\d+", "--protected", "Hit"
        ),
        "log-kmeans": lambda: write_log("--algorithm", "kmeans", "-k", "3", "--budget", "10"),
        "overrides": write_overrides,
        "documents-half-life": lambda: write_documents("--half-life", "1000"),
        "documents-svd": lambda: write_documents("--svd", "2", "-k", "3"),
        "documents-kmeans": lambda: write_documents("--algorithm", "kmeans", "-k", "3"),
        "embeddings": lambda: write_growing_file("news.jsonl", generate_embedded_lines(), *SMALL_MODEL),
        "embedding-model": lambda: write_documents(
            "--embed", "Xenova/all-MiniLM-L6-v2", "--sample", "30", "--budget", "6", "-k", "3", needs="embed"
        ),
    },
    "sources": {
        "csv": lambda: write_growing_file("rows.csv", generate_csv_lines(), "--columns", "x,y", *SMALL_MODEL),
        "rotated-log": write_rotated_log,
        "parquet-directory": write_parquet_directory,
        "page-directory": write_page_directory,
        "spooled-input": write_spooled_input,
        "workers": lambda: write_log(resume_options=["--workers", "1", *LABELS]),
        "kafka": write_kafka_position,
        "inbox": write_inbox,
        "log-recording": lambda: write_recording("logs"),
        "table-recording": lambda: write_recording("table"),
    },
    "models": {
        "kmeans": lambda: write_model("MiniBatchKMeans", False, n_clusters=3),
        "kmeans-mixed": lambda: write_model("MiniBatchKMeans", True, n_clusters=3, half_life=300),
        "forel": lambda: write_model("Forel", False, n_clusters=3, budget=40),
        "forel-mixed": lambda: write_model("Forel", True, n_clusters=3, budget=40, half_life="1h"),
        "agglomerative": lambda: write_model("Agglomerative", False, n_clusters=(2, 5), budget=40),
        "agglomerative-mixed": lambda: write_model("Agglomerative", True, n_clusters=3, budget=40),
        "cobweb": lambda: write_model("Cobweb", False, n_clusters=3, budget=40),
        "cobweb-mixed": lambda: write_model("Cobweb", True, n_clusters=3, budget=40, half_life=300),
        "medoid-forel": lambda: write_model("MedoidForel", True, radius=0.15),
    },
}


def remove_owner(entry):
    return entry.replace(uid=0, gid=0, uname="", gname="", deep=False)


def write_archive(path, cases):
    with tempfile.TemporaryDirectory() as root:
        for name, write_case in cases.items():
            directory = Path(root, name)
            directory.mkdir()
            with chdir(directory):
                Path("case.json").write_text(json.dumps(write_case()).replace(str(directory), ARCHIVED_ROOT))
            for extra in (
                *sorted(directory.glob("state/checkpoint-*"))[:-1],
                *directory.glob("serve.stderr"),
            ):
                extra.unlink()
            shutil.rmtree(directory / "__pycache__", ignore_errors=True)
            relocate_case(directory, directory, ARCHIVED_ROOT)
        with tarfile.open(path, "x:xz") as archive:
            for name in cases:
                archive.add(Path(root, name), name, filter=remove_owner)


if __name__ == "__main__":
    for group, cases in GROUPS.items():
        path = ARCHIVE_DIRECTORY.resolve() / f"format-{FORMAT_VERSION}-{group}.tar.xz"
        if not path.exists():
            write_archive(path, cases)
            print(f"{path.name}: {path.stat().st_size:,} bytes")
