"""The fitted files decide the selection, and the training script writes files that it can use."""

import json

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from benchmarks import calibrate, shapes
from stream_cluster.selection import mlp
from stream_cluster.selection.search import SelectionOptions, search_partitions
from tests.samples import generate_three_blobs

NAMES = ("boundaries", "ranking")


@pytest.fixture
def weights_directory(monkeypatch, tmp_path):
    """A directory with copies of the fitted files, which the selection then reads."""
    for name in NAMES:
        mlp.get_weights_path(name).copy_into(tmp_path)
    monkeypatch.setattr(mlp, "get_weights_path", lambda name: tmp_path / f"{name}.json")
    mlp.load_mlp.cache_clear()
    yield tmp_path
    mlp.load_mlp.cache_clear()


def edit_parameters(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    mlp.load_mlp.cache_clear()


def compute_mean_ari(generate_family):
    scores = []
    for seed in range(3):
        points, truth = generate_family(np.random.default_rng(seed), 400)
        labels = search_partitions(points, np.ones(len(points)), SelectionOptions()).labels
        scores.append(adjusted_rand_score(truth, labels))
    return np.mean(scores)


@pytest.mark.parametrize(
    ("name", "generate_family"),
    [("boundaries", shapes.generate_rings), ("ranking", shapes.generate_spirals)],
)
def test_zeroed_weights_lower_the_quality(weights_directory, name, generate_family):
    fitted_ari = compute_mean_ari(generate_family)
    path = weights_directory / f"{name}.json"
    layers = json.loads(path.read_text())["layers"]
    edit_parameters(path, layers=[[np.zeros_like(array).tolist() for array in layer] for layer in layers])
    assert compute_mean_ari(generate_family) < fitted_ari - 0.1


@pytest.mark.parametrize("name", NAMES)
def test_weights_of_other_features_are_refused(weights_directory, name):
    path = weights_directory / f"{name}.json"
    parameters = json.loads(path.read_text())
    assert parameters["seed"] == calibrate.SEED
    edit_parameters(path, features=parameters["features"][::-1])
    with pytest.raises(RuntimeError, match="was fitted to the features"):
        compute_mean_ari(shapes.generate_rings)


def test_training_is_reproducible_and_finds_separated_blobs(monkeypatch, weights_directory):
    families = {name: shapes.FAMILIES[name] for name in ("blobs", "moons", "one_blob")}
    monkeypatch.setattr(calibrate, "BOUNDARY_FAMILIES", families)
    monkeypatch.setattr(calibrate, "BOUNDARY_SIZE_RANGES", calibrate.BOUNDARY_SIZE_RANGES[:2])
    monkeypatch.setattr(calibrate, "RANKING_CORPORA", [(families, range(1))])
    monkeypatch.setattr(calibrate, "RANKING_SIZE_RANGES", calibrate.RANKING_SIZE_RANGES[:1])
    contents = [[path.read_text() for path in sorted(weights_directory.iterdir())]]
    for _ in range(2):
        calibrate.main(["--share", "0.02"])
        contents.append([path.read_text() for path in sorted(weights_directory.iterdir())])
    assert contents[1] == contents[2] and not set(contents[0]) & set(contents[1])
    points = np.column_stack(generate_three_blobs()[0].columns)
    assert search_partitions(points, np.ones(len(points)), SelectionOptions()).labels.max() == 2
