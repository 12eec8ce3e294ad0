"""Serialization round trips, and the checks on load."""

import io
import json
import subprocess
import sys

import numpy as np
import pyarrow.csv
import pytest

import stream_cluster as sc
from stream_cluster.core import serialization
from stream_cluster.errors import InputError
from stream_cluster.settings import ModelConfig
from tests.samples import generate_three_blobs
from tests.state.archive_support import CUSTOM_MODEL_SOURCE


def test_values_round_trip():
    state = {
        1: (b"\xff", None, [2.5, float("inf")]),
        "settings": ModelConfig.from_options(k="2..5", half_life="2h"),
    }
    assert serialization.load(serialization.dump(state)) == state


def test_generator_resumes_its_sequence():
    rng = np.random.default_rng(3)
    rng.random()
    assert serialization.load(serialization.dump(rng)).random() == rng.random()


def test_unregistered_class_is_rejected():
    with pytest.raises(TypeError, match="cannot be saved"):
        serialization.dump([object()])


@pytest.mark.parametrize(
    "corrupt", [lambda data: data[:-40], lambda data: bytes(len(data)), lambda data: b""]
)
def test_corrupt_content_is_reported(corrupt):
    with pytest.raises(InputError, match="corrupt"):
        serialization.load(corrupt(serialization.dump(np.arange(100))))


def edit_document(content, old, new):
    arrays = dict(np.load(io.BytesIO(content)))
    assert old.encode() in arrays["arr_0"].tobytes()
    arrays["arr_0"] = np.frombuffer(arrays["arr_0"].tobytes().replace(old.encode(), new.encode()), np.uint8)
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"seed"', '"random_seed"', "missing fields: seed; unexpected fields: random_seed"),
        ('"low"', '"minimum"', "missing fields: low; unexpected fields: minimum"),
        ('"k_range"', '"os:system"', "unknown tag 'os:system'"),
        ('"version": 2', '"version": 3', "format 3, which needs a newer release"),
    ],
)
def test_tags_fields_and_version_are_checked_on_load(old, new, message):
    with pytest.raises(InputError, match=message):
        serialization.load(edit_document(serialization.dump(ModelConfig.from_options(k=3)), old, new))


def test_file_names_no_module_of_the_project():
    model = sc.Forel()
    model.learn_many(np.eye(3))
    assert b"stream_cluster" not in serialization.dump(model)


def test_user_model_is_saved_resumed_and_shown_by_other_processes(tmp_path):
    (tmp_path / "custom_model.py").write_text(CUSTOM_MODEL_SOURCE)
    for name, seed in ("first.csv", 0), ("second.csv", 1):
        pyarrow.csv.write_csv(generate_three_blobs(seed=seed)[0], tmp_path / name)

    def run_python(*arguments):
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path)

    def run_command(*arguments):
        return json.loads(run_python("-P", "-m", "stream_cluster", *arguments, "--json"))

    run_command("run", "first.csv", "--state", "state", "--algorithm", "custom_model:CountingForel")
    run_command("run", "second.csv", "--state", "state")
    assert [cluster["size"] for cluster in run_command("show", "state")["clusters"]] == [400, 400, 400]
    run_python("-c", "import custom_model as m; x = m.CountingForel(); x.point_count = 7; x.save('m.npz')")
    assert run_python("-c", "import stream_cluster as s; print(s.Forel.load('m.npz').point_count)") == b"7\n"


class UserForel(sc.Forel):
    pass


def test_file_cannot_import_a_module_that_does_not_define_its_class(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "deploy.py").write_text("raise SystemExit('imported')")
    content = edit_document(serialization.dump(UserForel()), f"{__name__}:UserForel", "deploy:UserForel")
    with pytest.raises(InputError, match="no module 'deploy' defines it"):
        serialization.load(content)
