"""The posts of a daemon with default options, for a quiet day and for an outage in real time."""

import tempfile
import time
from pathlib import Path

from benchmarks.measure import print_header, print_row
from tests.incidents import (
    OUTAGE_MESSAGES,
    RARE_MESSAGES,
    format_record,
    generate_routine_lines,
    start_receiver,
)
from tests.streams import start_daemon_process

STEP_SECONDS = 0.1
DAY_STEPS = 480
"""The day is replayed in 48 s, without a pause, so that the daemon has used up its early snapshots."""
OUTAGE_SECONDS = 20
ONSET_SECONDS = {"db": 0.0, "api": 0.7, "web": 1.4}


def run_suite(data_directory):
    print_header(
        "posts in the quiet day", "posts in the outage", "events in the first", "after first error, s"
    )
    with tempfile.TemporaryDirectory() as directory, start_receiver() as receiver:
        (path := Path(directory, "app.log")).touch()
        with start_daemon_process(Path(directory), path, "--webhook", receiver.url) as daemon:

            def append_lines(lines):
                with path.open("a") as file:
                    file.writelines(f"{line}\n" for line in lines)
                time.sleep(STEP_SECONDS)

            day_start = time.time() - 86_400
            append_lines(generate_routine_lines(day_start - 3600, 3600, 4000))
            daemon.wait_for_snapshot(4000)
            duration = 86_400 / DAY_STEPS
            for step in range(DAY_STEPS):
                start = day_start + step * duration
                lines = generate_routine_lines(start, duration, 200 + step % 97)
                if step % 160 == 80:
                    lines.append(format_record(start + duration, *RARE_MESSAGES[step // 160]))
                append_lines(lines)
            quiet_post_count = len(receiver.posts)
            outage_start = time.time()
            while (elapsed := time.time() - outage_start) < OUTAGE_SECONDS:
                messages = [message for message in OUTAGE_MESSAGES if elapsed >= ONSET_SECONDS[message[0]]]
                lines = [format_record(time.time(), *message, int(10 * elapsed)) for message in messages]
                append_lines(generate_routine_lines(time.time(), 0, 10) + lines)
        posts = receiver.posts[quiet_post_count:]
        print_row(
            quiet_post_count, len(posts), len(posts[0]["body"]["events"]), posts[0]["time"] - outage_start
        )
