"""Process-wide tuning for the command and local workers. It must not run in a caller's process."""

import gc
import sys
from typing import Any


def tune_memory() -> None:
    # Imports create many long-lived objects. Scanning them for cycles takes a third of a short run.
    gc.set_threshold(200_000, 2, 10)
    # Once glibc has freed a block this large, it reuses the batches' smaller ones without new mappings.
    bytes(1 << 24)


class _PandasImportBlocker:
    def find_spec(self, name: str, *_: Any) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def hide_pandas_from_arrow() -> None:
    """Skip the pandas import that pyarrow attempts with its first array. Later imports still work."""
    import pyarrow as pa

    sys.meta_path.insert(0, _PandasImportBlocker())
    pa.array([0])
    del sys.meta_path[0]
