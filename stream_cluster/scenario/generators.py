"""The registry of data generators. A generator's function name is its name in a scenario file."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from stream_cluster.errors import InputError
from stream_cluster.scenario import shapes, texts
from stream_cluster.settings import format_suggestion

MAX_RECORDS = 20_000_000
"""A generated table is held in memory."""

GENERATORS: dict[str, Callable[..., pa.Table]] = {
    name: function
    for module in (shapes, texts)
    for name, function in inspect.getmembers(module, inspect.isfunction)
    if list(inspect.signature(function).parameters)[:2] == ["rng", "count"]
}


def generate_table(name: str = "", records: int = 6000, seed: int = 0, **parameters: Any) -> pa.Table:
    """Validate the keys of a `[generator]` table and run the generator."""
    if name not in GENERATORS:
        raise InputError(f"no generator named {name!r}{format_suggestion(str(name), GENERATORS)}")
    parameter_names = list(inspect.signature(GENERATORS[name]).parameters)[2:]
    for parameter, value in {"records": records, "seed": seed, **parameters}.items():
        if parameter not in (*parameter_names, "records", "seed"):
            raise InputError(
                f"the generator {name} takes no {parameter!r}{format_suggestion(parameter, parameter_names)}"
            )
        if not isinstance(value, int | float) or not value >= 0:
            raise InputError(f"the generator's {parameter} must be a number >= 0, got {value!r}")
    if not 1 <= records <= MAX_RECORDS:
        raise InputError(f"the generator's records must be from 1 to {MAX_RECORDS:,}, got {records}")
    try:
        return GENERATORS[name](np.random.default_rng(int(seed)), int(records), **parameters)
    except (ValueError, TypeError, IndexError, ZeroDivisionError) as error:
        raise InputError(f"the generator {name} cannot work with {parameters}: {error}") from None
