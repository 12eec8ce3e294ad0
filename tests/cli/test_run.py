import json
import os
import subprocess
import sys

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import adjusted_rand_score

from stream_cluster.scenario.sample_log import log_lines
from tests.samples import generate_three_blobs


def write_table(table, path):
    if path.suffix == ".parquet":
        pq.write_table(table, path, row_group_size=70)
    elif path.suffix == ".csv":
        pyarrow.csv.write_csv(table, path)
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in table.to_pylist()))
    else:
        with (pa.ipc.new_file if path.suffix == ".arrow" else pa.ipc.new_stream)(
            path, table.schema
        ) as writer:
            writer.write_table(table, max_chunksize=50)
    return path


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".arrow", ".arrows"])
def test_formats_and_stdin_produce_same_clusters(run_json, tmp_path, suffix):
    table, _ = generate_three_blobs()
    expected = run_json(write_table(table, tmp_path / "t.parquet"), "-k", 3)["clusters"]
    assert [cluster["size"] for cluster in expected] == [200, 200, 200]
    path = write_table(table, tmp_path / f"t{suffix}")
    for source, service in ((path, path.name), ("-", "<stdin>")):
        clusters = run_json(source, "-k", 3, input=path.read_bytes())["clusters"]
        assert clusters == [cluster | {"services": {service: 200}} for cluster in expected]


def test_labels_match_input_order_and_cluster_sizes(run_json, tmp_path):
    table, truth = generate_three_blobs(3000)
    path = write_table(table.append_column("key", pa.array(range(7, 3007))), tmp_path / "t.csv")
    result = run_json(
        "-", "--id", "key", "--sample", 500, "--labels", tmp_path / "l.parquet", input=path.read_bytes()
    )
    labels = pq.read_table(tmp_path / "l.parquet").to_pydict()
    assert list(labels) == ["row", "line", "key", "cluster", "score"]
    assert (labels["row"][-1], labels["line"][-1], labels["key"][-1]) == (2999, 3001, 3006)
    assert adjusted_rand_score(truth, labels["cluster"]) > 0.99
    assert all(labels["cluster"].count(cluster["id"]) == cluster["size"] for cluster in result["clusters"])


def test_log_input_prints_templates(cli, tmp_path):
    (tmp_path / "app.log").write_text("".join(line for line, _ in log_lines(2000)))
    assert "Served request <*> in <*> ms" in cli("run", tmp_path / "app.log").stdout


def test_rejected_rows_are_counted_and_keep_line_numbers(run_json, tmp_path):
    valid_lines = [f"{i % 2 * 50 + i / 100},{i % 2 * 50}.5" for i in range(40)]
    (tmp_path / "t.csv").write_text(
        "\n".join(["x,y", *valid_lines[:20], "1,2,3,4", "", "oops,2", *valid_lines[20:]])
    )
    result = run_json(tmp_path / "t.csv", "-k", 2, "--labels", tmp_path / "l.jsonl")
    assert result["records"] == {"read": 42, "clustered": 40, "noise": 0, "rejected": 2, "skipped": 0}
    labels = [json.loads(line) for line in (tmp_path / "l.jsonl").read_text().splitlines()]
    assert [label["line"] for label in labels if label["cluster"] is None] == [22, 24]


@pytest.mark.parametrize(
    ("content", "options", "expected_message"),
    [
        (None, [], "such file"),
        (b"", [], "no records"),
        (b"x,y\n1,2\n", ["--ignore", "z"], "no column named 'z'"),
        (bytes(range(256)) * 9, [], "binary"),
        (b"PAR1 and nothing more", [], "Parquet"),
    ],
)
def test_invalid_input_prints_one_line_error(cli, tmp_path, content, options, expected_message):
    if content is not None:
        (tmp_path / "in.csv").write_bytes(content)
    result = cli("run", tmp_path / "in.csv", *options)
    (line,) = result.stderr.splitlines()
    assert (result.exit_code, result.stdout) == (1, "")
    assert "in.csv" in line and expected_message in line


@pytest.mark.parametrize("options", [["-k", "0"], ["-k", "5..2"], ["--half-life", "soon"], ["--as", "video"]])
def test_invalid_option_exits_with_2(cli, options):
    result = cli("run", "-", *options)
    assert result.exit_code == 2 and options[0] in result.stderr


def test_control_characters_and_markup_are_escaped(cli):
    output = cli("run", "-", input="[bold]hello \x07 there\n" * 3).stdout
    assert "\x07" not in output and "bold" in output


def test_ascii_terminal_replaces_unencodable_characters():
    command = [sys.executable, "-m", "stream_cluster", "run", "-"]
    ascii_environment = {"PYTHONIOENCODING": "ascii"}
    result = subprocess.run(
        command, input="Café closed\n".encode(), env=os.environ | ascii_environment, capture_output=True
    )
    assert result.returncode == 0 and b"Caf? closed" in result.stdout


def test_ended_clusters_are_listed(cli, tmp_path):
    rows = (f"{20 * (i % 2) + i % 7 / 7},{50 * (i >= 1500 and i % 2) + i % 11 / 11}\n" for i in range(4000))
    (tmp_path / "rows.csv").write_text("x,y\n" + "".join(rows))
    output = cli("run", tmp_path / "rows.csv", "--half-life", 100, "--scale", "none").stdout
    assert "750 records" in output.partition("Ended clusters")[2].splitlines()[1]


def test_ended_cluster_keeps_its_name(cli, tmp_path):
    rows = [f"{20 * (i % 2) + i % 7 / 7},{50 * (i >= 1500 and i % 2) + i % 11 / 11}\n" for i in range(4000)]
    path = tmp_path / "rows.csv"
    state = tmp_path / "state"
    path.write_text("x,y\n" + "".join(rows[:1500]))
    cli("run", path, "--half-life", 100, "--scale", "none", "--state", state)
    for cluster_id in (0, 1):
        cli("rename", state, cluster_id, "Early")
    path.write_text("x,y\n" + "".join(rows))
    assert (
        "Early:" in cli("run", path, "--state", state).stdout.partition("Ended clusters")[2].splitlines()[1]
    )
