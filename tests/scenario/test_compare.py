import csv
import json

from tests.scenario.test_replay import SMALL_SCENARIO, write_scenario


class SingleClusterModel:
    def learn_one(self, x):
        pass

    def predict_one(self, x):
        return 0


class FailingModel(SingleClusterModel):
    def learn_one(self, x):
        raise RuntimeError("<b>no</b>")


def test_compare_runs_builtin_baseline_and_custom_models(cli, tmp_path):
    custom_models = [f"tests.scenario.test_compare:{name}" for name in ("SingleClusterModel", "FailingModel")]
    algorithms = ",".join(["forel", "river.KMeans", "sklearn.MiniBatchKMeans", *custom_models])
    output_options = ["--csv", tmp_path / "c.csv", "--report", tmp_path / "c.html"]
    result = cli(
        "compare",
        write_scenario(tmp_path, SMALL_SCENARIO),
        "--algorithms",
        algorithms,
        "--seeds",
        2,
        *output_options,
    )
    assert result.exit_code == 0 and "sklearn.MiniBatchKMeans" in result.stdout
    assert (
        "1/10 s, forel: final ARI 1.00" in result.stderr
        and f"10/10 s, {custom_models[1]}: failed" in result.stderr
    )
    with (tmp_path / "c.csv").open() as file:
        rows = {(row["entrant"], int(row["seed"])): row for row in csv.DictReader(file)}
    assert len(rows) == 10
    assert [
        float(rows[name, 1]["final_ari"]) for name in ("forel", "sklearn.MiniBatchKMeans", custom_models[0])
    ] == [
        1,
        1,
        0,
    ]
    page = (tmp_path / "c.html").read_text()
    assert "&lt;b&gt;no" in page and "<b>no" not in page


def test_compare_without_truth_uses_default_as_reference(cli, tmp_path):
    rows = "x,y\n" + "".join(f"{i % 2 * 50 + i % 7 / 3},{i % 11 / 5}\n" for i in range(600))
    cli("record", "-", "-k", 2, "-o", tmp_path / "r.toml", input=rows)
    (row,) = json.loads(
        cli("compare", tmp_path / "r.toml", "--algorithms", "sklearn.Birch", "--json").stdout
    )["results"]
    assert (row["reference"], row["final_ari"]) == ("default", 1)


def test_data_file_as_scenario_suggests_record_command(cli, tmp_path):
    (tmp_path / "rides.csv").write_text("x,y\n1,2\n")
    for command in ("replay", "compare"):
        for path in (tmp_path / "rides.csv", tmp_path):
            result = cli(command, path)
            assert result.exit_code == 1 and f"stream-cluster record {path} -o" in result.stderr


def test_tie_from_reclustering_is_explained(cli, tmp_path):
    command = ("compare", write_scenario(tmp_path, SMALL_SCENARIO), "--algorithms", "kmeans,forel")
    assert "kmeans, forel score alike" in cli(*command, "--report", tmp_path / "c.html").stdout
    assert "kmeans, forel score alike" in (tmp_path / "c.html").read_text()
    assert "score alike" not in cli(*command, "--recluster", "none").stdout


def test_unknown_algorithm_is_usage_error(cli, tmp_path):
    result = cli("compare", write_scenario(tmp_path, SMALL_SCENARIO), "--algorithms", "birch")
    assert result.exit_code == 2 and "sklearn.Birch" in result.stderr
