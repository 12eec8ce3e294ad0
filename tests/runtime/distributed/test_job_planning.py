"""Splitting the input into jobs."""

from stream_cluster.runtime.distributed.job_planning import plan_jobs
from stream_connectors import open_source


def test_small_files_share_a_job_up_to_its_size(tmp_path):
    for name, line_count in zip("abcde", (60, 60, 30, 10, 10), strict=True):
        (tmp_path / f"{name}.log").write_text(f"service {name}\n" * line_count)
    jobs = plan_jobs([open_source(tmp_path)], {}, 1000)
    assert ["".join(partition_range.partition[-5] for partition_range in job.ranges) for job in jobs] == [
        "a",
        "bcd",
        "e",
    ]
