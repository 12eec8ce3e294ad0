"""A progress bar for a terminal, and one that a Python call shows in a terminal or a notebook."""

import html
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console

DISPLAY_DELAY_SECONDS = 1.0
"""Shorter work shows no bar."""
REFRESH_INTERVAL_SECONDS = 0.2


def create_terminal_bar(console: Console, redirects_output: bool = True) -> progress.Progress:
    """Return a bar that is erased when it stops. Its tasks need the field `detail`."""
    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        "{task.fields[detail]}",
        progress.TimeElapsedColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=redirects_output,
        redirect_stderr=redirects_output,
    )


class DelayedProgressBar:
    """Drawn by its own thread, so that it also appears during a snapshot or a compilation."""

    def __init__(self, is_enabled: bool = True) -> None:
        self.is_enabled = is_enabled
        self.status: tuple[str, str, float | None] = ("Reading", "", None)

    def update_progress(self, stage: str, record_count: int, fraction: float | None) -> None:
        self.status = (stage, f"{record_count:,} records", fraction)

    @contextmanager
    def show_bar(self) -> Iterator[None]:
        """Show the bar from `DISPLAY_DELAY_SECONDS` until the block ends, in a terminal or a notebook."""
        is_notebook = _is_notebook()
        if not (self.is_enabled and (is_notebook or (sys.stderr and sys.stderr.isatty()))):
            yield
            return
        stop_event = threading.Event()

        def draw_after_delay() -> None:
            if not stop_event.wait(DISPLAY_DELAY_SECONDS):
                (self._draw_in_notebook if is_notebook else self._draw_in_terminal)(stop_event)

        thread = threading.Thread(target=draw_after_delay, name="progress", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop_event.set()
            thread.join()

    def _draw_in_terminal(self, stop_event: threading.Event) -> None:
        bar = create_terminal_bar(Console(stderr=True), redirects_output=False)
        task_id = bar.add_task(self.status[0], total=None, detail=self.status[1])
        with bar:
            while not stop_event.wait(REFRESH_INTERVAL_SECONDS):
                stage, detail, fraction = self.status
                total = None if fraction is None else 1
                bar.update(task_id, description=stage, detail=detail, completed=fraction, total=total)

    def _draw_in_notebook(self, stop_event: threading.Event) -> None:
        """Use a plain HTML element, since rich needs ipywidgets to update a notebook."""
        display = sys.modules["IPython.display"].display
        handle = display({"text/html": self._format_html()}, raw=True, display_id=True)
        while not stop_event.wait(REFRESH_INTERVAL_SECONDS):
            handle.update({"text/html": self._format_html()}, raw=True)
        handle.update({"text/html": ""}, raw=True)

    def _format_html(self) -> str:
        stage, detail, fraction = self.status
        value = "" if fraction is None else f' value="{fraction:.3f}"'
        return f"{html.escape(stage)} <progress{value}></progress> {detail}"


def _is_notebook() -> bool:
    return "IPython.display" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")
