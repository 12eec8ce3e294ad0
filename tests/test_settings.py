"""The option table: groups, scopes, resume policies, and option names in errors."""

import pytest

import stream_cluster as sc
from stream_cluster.cli import main
from stream_cluster.settings import (
    ALL_KINDS,
    OPTION_SPECS,
    ModelConfig,
    Settings,
    replace_flags_with_keywords,
)
from tests.samples import generate_three_blobs


def test_settings_put_each_option_in_its_group():
    settings = Settings.from_options(seed="0", delimiter="tab", labels="l.csv", k=None)
    assert (settings.model, settings.read.delimiter, settings.run.labels) == (ModelConfig(), "\t", "l.csv")
    assert settings.explicit_options == {"seed", "delimiter", "labels"}


def test_merge_inherits_all_but_explicit_and_per_run_options():
    saved = Settings.from_options(
        k=4, date_order="dmy", on_arrival=True, encoding="cp1252", header="no", kafka_config="k.conf"
    )
    merged = Settings.from_options(header="yes").merge_saved_values(
        saved.model, saved.read.get_remembered_values()
    )
    expected = Settings.from_options(k=4, date_order="dmy", encoding="cp1252", header="yes")
    assert (merged.model, merged.read) == (expected.model, expected.read)


def test_label_command_takes_only_input_and_output_options():
    assert {parameter.name for parameter in main.commands["label"].params} == {
        *("state", "sources", "as_json", "config", "labels", "rejects", "id", "kafka_config"),
        *("encoding", "delimiter", "decimal", "header", "record_start", "date_order", "label_columns"),
    }


def test_error_names_keyword_in_python_and_flag_in_command(cli):
    with pytest.raises(sc.SettingsError, match=r"^half_life 'soon'"):
        sc.Pipeline(half_life="soon")
    with pytest.raises(sc.SettingsError, match=r"^checkpoint_every needs state$"):
        list(sc.Pipeline(checkpoint_every=5).run(generate_three_blobs(30)[0]))
    assert "--half-life 'soon'" in cli("run", "-", "--half-life", "soon").stderr


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("give -k, --as or (--time).", "give k, kind or (time)."),
        ("the model's --seed isn't '--seed'", "the model's seed isn't '--seed'"),
        ('--text "a --text b"', 'text "a --text b"'),
        ("--state.csv, a/--state, top-k, --since", "--state.csv, a/--state, top-k, --since"),
    ],
)
def test_flag_replacement_leaves_values_and_paths_unchanged(message, expected):
    assert replace_flags_with_keywords(message) == expected


@pytest.mark.parametrize(
    ("name", "kind"),
    [(name, kind) for name, spec in OPTION_SPECS.items() for kind in ALL_KINDS if kind not in spec.kinds],
)
def test_option_is_rejected_for_kinds_outside_its_spec(name, kind):
    value = "robust" if name == "scale" else "text"
    with pytest.raises(sc.SettingsError, match=rf"\b{name}\b"):
        list(sc.Pipeline(kind=kind, **{name: value}).run([{"text": "one line of text"}]))
