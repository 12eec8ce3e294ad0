import io
from queue import Queue

from numba.core import event
from rich.console import Console

from stream_cluster.cli import progress


def test_progress_lines_are_printed_without_terminal(monkeypatch):
    monkeypatch.setattr(progress, "PROGRESS_LOG_INTERVAL_SECONDS", 0.01)
    console = Console(file=io.StringIO())
    lines = Queue()
    monkeypatch.setattr(console, "print", lambda text: lines.put(str(text)))
    with progress.show_progress(console, "Reading") as update_progress:
        assert lines.get(timeout=60).startswith("Reading: ")
        update_progress("Learning", "1,500 records", 0.5)
        while not (line := lines.get(timeout=60)).startswith("Learning"):
            pass
        assert line.startswith("Learning: 1,500 records, ")
        with event.trigger_event("numba:compile"):
            while "1,500 records, compiling, " not in lines.get(timeout=60):
                pass


def test_anomalous_records_list_each_template_once(cli):
    output = cli("run", "-", input="cache: Hit for key 7\n" * 50 + "disk: Volume 3 is full\n" * 5).stdout
    assert output.partition("Most unusual records")[2].count("Volume") == 1
