"""Property-based checks of the laws that every online model must satisfy. Requires Hypothesis.

`check_model(MyModel)` runs all of them. For one test per law, parametrize over `LAWS` and call `check_law`.
"""

from collections.abc import Iterable

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from stream_cluster.conformance.input_laws import INPUT_LAWS
from stream_cluster.conformance.model_laws import MODEL_LAWS
from stream_cluster.conformance.model_under_test import KINDS, Law, ModelUnderTest
from stream_cluster.conformance.stream_laws import STREAM_LAWS
from stream_cluster.errors import SettingsError
from stream_cluster.online.model import OnlineModel

LAWS = (*MODEL_LAWS, *STREAM_LAWS, *INPUT_LAWS)

__all__ = ["INPUT_LAWS", "KINDS", "LAWS", "MODEL_LAWS", "STREAM_LAWS", "check_law", "check_model"]


def check_law(law: Law, model: type[OnlineModel] | str, kind: str = "table", examples: int = 10) -> bool:
    """Raise `AssertionError` if `model`, a class or an `--algorithm` name, violates `law`.

    An example is skipped if the model rejects its options with `SettingsError`. Return False if all examples
    were skipped.
    """
    algorithm = model if isinstance(model, str) else f"{model.__module__}:{model.__qualname__}"
    completed_examples = []

    @settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.data())
    def run_example(data: st.DataObject) -> None:
        try:
            law(ModelUnderTest(algorithm, kind, data))
        except SettingsError:
            return
        completed_examples.append(True)

    ModelUnderTest.validate_algorithm(algorithm)
    run_example()
    return bool(completed_examples)


def check_model(
    model: type[OnlineModel] | str, kinds: Iterable[str] = KINDS, examples: int = 10
) -> list[str]:
    """Raise `AssertionError` at the first violated law. Return the names of the skipped laws."""
    cases = [(law, "table") for law in MODEL_LAWS] + [
        (law, kind) for kind in kinds for law in (*STREAM_LAWS, *INPUT_LAWS)
    ]
    return [f"{law.__name__} ({kind})" for law, kind in cases if not check_law(law, model, kind, examples)]
