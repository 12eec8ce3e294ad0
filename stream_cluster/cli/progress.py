"""Print progress and messages on stderr during a run, and the result on stdout."""

import json
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click
from rich.console import Console

from stream_cluster.engine.outputs import Rejection
from stream_cluster.kernels import compile_events
from stream_cluster.report.progress_bar import create_terminal_bar
from stream_cluster.report.terminal import escape_text, print_snapshot
from stream_cluster.runtime.listener import RunListener
from stream_cluster.snapshot.result import Snapshot

MAX_DISPLAYED_REJECTIONS = 5
PROGRESS_LOG_INTERVAL_SECONDS = 20.0
"""Interval between progress lines when stderr is not a terminal."""


class _CompileListener(compile_events.Listener):  # type: ignore[misc]
    """Emits one notice when numba first compiles a kernel, and tracks whether it is compiling."""

    def __init__(self, emit_notice: Callable[[str], None]) -> None:
        self.emit_notice = emit_notice
        self.has_emitted = False
        self.nesting_depth = 0

    def on_start(self, _: Any) -> None:
        self.nesting_depth += 1
        if not self.has_emitted:
            self.has_emitted = True
            self.emit_notice(
                "Compiling the parts that this job is the first to use. They are kept for later runs."
            )

    def on_end(self, _: Any) -> None:
        self.nesting_depth -= 1


def install_compile_listener(emit_notice: Callable[[str], None]) -> Any:
    return compile_events.install_listener("numba:compile", _CompileListener(emit_notice))


@contextmanager
def show_progress(console: Console, stage: str) -> Iterator[Callable[[str, str, float | None], None]]:
    """Display progress, and yield `update_progress(stage, detail, fraction)`.

    `fraction` is None if the total is unknown. Without a terminal, periodic lines replace the bar.
    """
    bar = create_terminal_bar(console)
    task_id = bar.add_task(stage, total=None, detail="")
    stop_event = threading.Event()

    compile_listener = _CompileListener(console.print)

    def update_progress(stage: str, detail: str, fraction: float | None) -> None:
        bar.update(
            task_id,
            description=stage,
            detail=detail,
            completed=fraction,
            total=None if fraction is None else 1,
        )

    def log_progress() -> None:
        while not console.is_terminal and not stop_event.wait(PROGRESS_LOG_INTERVAL_SECONDS):
            task = bar.tasks[0]
            status_parts = (
                task.fields["detail"],
                "compiling" if compile_listener.nesting_depth > 0 else "",
                f"{task.elapsed:.0f} s so far",
            )
            console.print(escape_text(f"{task.description}: {', '.join(filter(None, status_parts))}"))

    log_thread = threading.Thread(target=log_progress, name="progress", daemon=True)
    log_thread.start()
    try:
        with bar, compile_events.install_listener("numba:compile", compile_listener):
            yield update_progress
    finally:
        stop_event.set()
        log_thread.join()


def create_stderr_console() -> Console:
    return Console(stderr=True, soft_wrap=True, highlight=False)


class _ConsoleListener(RunListener):
    def __init__(self, console: Console, update_progress: Callable[[str, str, float | None], None]) -> None:
        self.console = console
        self.update_progress = update_progress
        self.rejection_count = 0

    def on_progress(self, stage: str, record_count: int, fraction: float | None) -> None:
        self.update_progress(stage, f"{record_count:,} records", fraction)

    def on_notice(self, text: str) -> None:
        self.console.print(escape_text(text))

    on_warning = on_notice

    def on_rejection(self, rejection: Rejection) -> None:
        self.rejection_count += 1
        if self.rejection_count <= MAX_DISPLAYED_REJECTIONS:
            location = f"line {rejection.line}" if rejection.line else f"row {rejection.row}"
            self.on_notice(f"Rejected {rejection.partition}, {location}: {rejection.cause}")


@contextmanager
def open_console_listener() -> Iterator[RunListener]:
    """Yield a listener that shows a progress bar, messages and the first rejections on stderr."""
    console = create_stderr_console()
    with show_progress(console, "Reading") as update_progress:
        yield _ConsoleListener(console, update_progress)


def create_message_listener() -> RunListener:
    """Return a listener without a progress bar, for a command whose output streams to the terminal."""
    return _ConsoleListener(create_stderr_console(), lambda *_: None)


def get_last_snapshot(snapshots: Iterator[Snapshot]) -> Snapshot:
    """Consume a run without keeping its earlier snapshots in memory."""
    return deque(snapshots, maxlen=1)[0]


def print_result(snapshot: Snapshot, as_json: bool, stderr: bool = False) -> None:
    if as_json:
        click.echo(json.dumps(snapshot.to_dict(), allow_nan=False))
    else:
        print_snapshot(snapshot, Console(stderr=stderr, highlight=False))
