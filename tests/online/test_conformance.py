"""Every built-in model satisfies the laws of the conformance suite."""

import pytest

from stream_cluster.conformance import INPUT_LAWS, KINDS, MODEL_LAWS, STREAM_LAWS, check_law
from stream_cluster.online.registry import ALGORITHMS


def get_law_name(law):
    return law.__name__


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("law", MODEL_LAWS, ids=get_law_name)
def test_model_satisfies_law(law, algorithm):
    assert check_law(law, algorithm, examples=8)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("law", STREAM_LAWS, ids=get_law_name)
def test_stream_satisfies_law(law, kind, algorithm):
    assert check_law(law, algorithm, kind, examples=3)


@pytest.mark.parametrize(
    ("kind", "algorithm"),
    [
        *(("table", name) for name in ALGORITHMS),
        ("mixed", "kmeans"),
        ("logs", "forel"),
        ("docs", "agglomerative"),
    ],
)
@pytest.mark.parametrize("law", INPUT_LAWS, ids=get_law_name)
def test_run_on_files_satisfies_law(law, kind, algorithm):
    assert check_law(law, algorithm, kind, examples=3)
