"""The entry point of the `stream-cluster` process."""

import gc
import io
import signal
import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

from stream_cluster.cli import main
from stream_cluster.runtime.process import hide_pandas_from_arrow, tune_memory


class _Termination(BaseException):
    """Raised on SIGTERM, so that cleanup code runs."""


def _raise_termination(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    raise _Termination


def run_cli() -> None:
    tune_memory()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # the terminal's encoding may not cover the data
    for command in main.commands.values():
        assert command.callback
        command.callback = _wrap_without_pandas(command.callback)
    signal.signal(signal.SIGTERM, _raise_termination)
    try:
        main(prog_name="stream-cluster")
    except _Termination:  # temporary files have been deleted on the way here
        signal.raise_signal(signal.SIGTERM)
    finally:
        gc.freeze()


def _wrap_without_pandas(command: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(command)
    def invoke_command(**options: Any) -> Any:
        hide_pandas_from_arrow()  # deferred, because --help does not import Arrow
        return command(**options)

    return invoke_command
