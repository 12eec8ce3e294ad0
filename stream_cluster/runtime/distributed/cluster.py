"""Start a local Dask cluster, or join one."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from multiprocessing import forkserver
from typing import Any

from stream_cluster.errors import InputError, SettingsError
from stream_cluster.settings import RunOptions

CONNECT_TIMEOUT_SECONDS = 10
WORKER_ENVIRONMENT_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "PYTHONSAFEPATH",
)
"""Each is 1: a worker has one thread, and imports no file of the working directory instead of a library."""


@contextmanager
def connect_client(options: RunOptions, client: Any = None, imports_main: bool = False) -> Iterator[Any]:
    """Yield a Dask client. A scheduler's TLS comes from Dask's configuration. A given client stays open.

    With `imports_main`, local workers import the caller's script, because it defines the model class.
    """
    if sum(choice is not None for choice in (options.workers, options.scheduler, client)) > 1:
        raise SettingsError("give only one of --workers, --scheduler and a Dask client")
    if client is not None:
        yield client
        return
    if not find_spec("distributed") or (options.workers and not find_spec("cryptography")):
        raise InputError('workers need the dask extra: run pip install ".[dask]" in a clone of the project')
    if options.workers:
        _start_fork_server()
    from distributed import Client

    with ExitStack() as stack:
        if options.scheduler:
            try:
                client = Client(options.scheduler, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
            except (OSError, ValueError, TypeError, RuntimeError) as error:
                raise InputError(f"cannot join the Dask scheduler {options.scheduler}: {error}") from None
        else:
            from stream_cluster.runtime.distributed.local_cluster import start_local_cluster

            cluster = stack.enter_context(start_local_cluster(options.workers or 1, imports_main))
            client = Client(cluster, set_as_default=False)
        yield stack.enter_context(client)


def _start_fork_server() -> None:
    """Start the fork server, which does the workers' imports once while this process does its own."""
    added_variables = {name: "1" for name in WORKER_ENVIRONMENT_VARIABLES if name not in os.environ}
    os.environ.update(added_variables)
    try:
        forkserver.set_forkserver_preload([f"{__package__}.preload"])
        forkserver.ensure_running()
    finally:
        for name in added_variables:
            del os.environ[name]
