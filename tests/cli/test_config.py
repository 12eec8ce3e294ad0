import json

import pytest

from tests.scenario.test_replay import SMALL_SCENARIO, write_scenario
from tests.streams import write_input


def test_option_precedence_is_command_line_environment_file(cli, run_json, tmp_path, monkeypatch):
    config = tmp_path / "c.toml"
    path = write_input(tmp_path, "table", 300)
    text = f'sources = "{path}"\nk = 2\nas = "table"\ncolumns = ["x", "y"]\nsnapshot-every = 200\nport = 1\n'
    config.write_text(text + f'state = "{tmp_path / "s"}"\n', "utf-8-sig")
    assert run_json("--config", config)["k"] == 2
    assert json.loads(cli("show", "--config", config, "--json").stdout)["k"] == 2
    config.write_text(text)
    monkeypatch.setenv("STREAM_CLUSTER_CONFIG", str(config))
    monkeypatch.setenv("STREAM_CLUSTER_K", "4")
    assert run_json()["k"] == 4
    assert run_json("-k", 3)["k"] == 3


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("half_lfe = 5", "unknown key 'half_lfe'; did you mean 'half_life'"),
        ("[model]\nk = 3", "unknown key 'model'"),
        ("k = ", "c.toml: Invalid value"),
        ("k = 0", "-k 0"),
        ("labels = 5", "--labels 5"),
        (None, "No such file"),
    ],
)
def test_invalid_config_file_is_usage_error(cli, tmp_path, text, expected_message):
    if text:
        (tmp_path / "c.toml").write_text(text)
    result = cli("run", "-", "--config", tmp_path / "c.toml")
    assert result.exit_code == 2 and expected_message in result.stderr


def test_unknown_environment_variable_is_usage_error(cli, monkeypatch):
    monkeypatch.setenv("STREAM_CLUSTER_TOKN", "secret")
    result = cli("serve", "--state", "unused")
    assert result.exit_code == 2 and "STREAM_CLUSTER_TOKEN" in result.stderr and "secret" not in result.stderr
    assert cli("serve", "--help").exit_code == 0


def test_key_shared_by_commands_applies_to_each(cli, run_json, tmp_path):
    config = tmp_path / "c.toml"
    config.write_text('algorithm = "forel"\n')
    assert run_json(write_input(tmp_path, "table", 300), "--config", config)["algorithm"] == "forel"
    scenario_path = write_scenario(tmp_path, SMALL_SCENARIO)
    rows = json.loads(cli("compare", scenario_path, "--config", config, "--json").stdout)["results"]
    assert [row["entrant"] for row in rows] == ["forel"]
