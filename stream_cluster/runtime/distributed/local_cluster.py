"""A Dask cluster on loopback that only this process can use."""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any

import dask
from distributed import LocalCluster, Nanny, Security

from stream_cluster.errors import InputError

_DASK_CONFIG = {
    # Memory is bounded by the budgets, and Dask's profiler and frequent trimming only cost time.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.worker.multiprocessing-method": "forkserver",
    "distributed.nanny.pre-spawn-environ": {},
    # The HTTP servers have no authentication and cannot be disabled, so they get no routes.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}


class _MainHidingNanny(Nanny):
    """Starts and restarts a worker that does not import the caller's script, which may lack a guard."""

    starting_count = 0
    main_module = sys.modules["__main__"]

    async def instantiate(self) -> Any:
        cls = _MainHidingNanny
        if not cls.starting_count:
            cls.main_module = sys.modules["__main__"]
            # multiprocessing runs the file of this module in each child.
            sys.modules["__main__"] = ModuleType("__main__")
        cls.starting_count += 1
        try:
            return await super().instantiate()
        finally:
            cls.starting_count -= 1
            if not cls.starting_count:
                sys.modules["__main__"] = cls.main_module


@contextmanager
def start_local_cluster(worker_count: int, imports_main: bool) -> Iterator[LocalCluster]:
    """Yield a cluster with temporary TLS credentials, since a scheduler runs any client's code."""
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(_DASK_CONFIG))
        try:
            cluster = LocalCluster(
                n_workers=worker_count,
                threads_per_worker=1,
                processes=True,
                worker_class=Nanny if imports_main else _MainHidingNanny,
                security=Security.temporary(),
                # Without all three, Dask listens on every interface.
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
                memory_limit=None,
                silence_logs=logging.CRITICAL,
            )
        except RuntimeError as error:
            hint = '; the script defines the model, so it needs `if __name__ == "__main__":`'
            raise InputError(f"the workers did not start: {error}{hint if imports_main else ''}") from None
        yield stack.enter_context(cluster)
