"""The Python interface to `stream-cluster run`."""

import logging
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import fields
from typing import Any

from stream_cluster.errors import InputError, SettingsError
from stream_cluster.report.notebook import NotebookSnapshot
from stream_cluster.report.progress_bar import DelayedProgressBar
from stream_cluster.runtime.listener import RunListener
from stream_cluster.runtime.runner import Runner
from stream_cluster.runtime.startup import open_runner
from stream_cluster.settings import Settings, replace_flags_with_keywords
from stream_cluster.snapshot.result import Snapshot
from stream_connectors import SourceError

_logger = logging.getLogger("stream_cluster")


class Pipeline:
    """Takes the options of `stream-cluster run` as keywords; `--as` is `kind`.

    `client` is a Dask client. With `progress`, long work shows a bar in a terminal or a notebook.

    >>> rows = [{"x": x} for x in (1.0, 1.1, 1.2, 9.0, 9.1)]
    >>> *_, last = Pipeline(k=2).run(rows)
    >>> [cluster.size for cluster in last.clusters]
    [3, 2]
    """

    def __init__(self, *, client: Any = None, progress: bool = True, **options: Any) -> None:
        self.client = client
        self.progress = progress
        with name_keywords_in_errors():
            self.settings = Settings.from_options(**options)

    def run(self, *sources: object) -> Iterator[NotebookSnapshot]:
        """Yield snapshots as they are taken. The last covers the whole input.

        A source is a path, a table, or an iterable of Arrow batches, dicts or lines.
        """
        listener = LoggingListener(self.progress)
        snapshots = run_pipeline(sources, self.settings, listener, self.client)
        with name_keywords_in_errors(), closing(snapshots):
            while True:
                with listener.progress_bar.show_bar():  # hidden while the caller has control, and may print
                    snapshot = next(snapshots, None)
                if snapshot is None:
                    return
                yield NotebookSnapshot(
                    **{field.name: getattr(snapshot, field.name) for field in fields(snapshot)}
                )


def run_pipeline(
    source_names: Sequence[object], settings: Settings, listener: RunListener, client: Any = None
) -> Generator[Snapshot]:
    """Yield the snapshots of a finite input. The last is yielded after all outputs have been written."""
    with open_runner(source_names, settings, listener, client=client) as runner:
        yield from runner.run_to_completion()
        view = runner.view
        write_run_report(runner, source_names)
    assert view.snapshot
    yield view.snapshot


def write_run_report(runner: Runner, source_names: Sequence[object]) -> None:
    if path := runner.source_set.settings.run.report:
        from stream_cluster.report.page import write_report

        write_report(runner.view, source_names, path)


@contextmanager
def name_keywords_in_errors() -> Iterator[None]:
    """Rewrite the errors of every layer for a Python caller, who passes `half_life`, not `--half-life`."""
    try:
        yield
    except (InputError, SettingsError, SourceError) as error:
        error.args = (replace_flags_with_keywords(str(error)),)
        raise


class LoggingListener(RunListener):
    """Sends messages to the logger, and progress to a bar."""

    def __init__(self, has_progress_bar: bool = False) -> None:
        self.progress_bar = DelayedProgressBar(has_progress_bar)

    def on_progress(self, stage: str, record_count: int, fraction: float | None) -> None:
        self.progress_bar.update_progress(stage, record_count, fraction)

    def on_notice(self, text: str) -> None:
        _logger.info("%s", replace_flags_with_keywords(text))

    def on_warning(self, text: str) -> None:
        _logger.warning("%s", replace_flags_with_keywords(text))
