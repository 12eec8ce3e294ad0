"""Count the lines of one batch under their templates, and select examples among them."""

import numpy as np
import pyarrow as pa

from stream_cluster.core.arrays import Floats
from stream_cluster.core.points import Placement
from stream_cluster.kinds.logs.lines import truncate_lines
from stream_cluster.kinds.logs.points import LogPoints, TemplateStatistics
from stream_cluster.kinds.logs.template_counts import count_template_lines
from stream_cluster.option_values import CountOrDuration


class BatchAssignment:
    """The state of one `learn` call: the number of lines counted so far, and their placement."""

    def __init__(
        self,
        points: LogPoints,
        weights: Floats,
        times: Floats | None,
        first_row: int,
        half_life: CountOrDuration | None,
    ) -> None:
        self.points = points
        self.weights = np.require(weights, np.float64, ["C", "W"])
        line_count = len(points)
        self.stream_rows = first_row + np.arange(line_count) if points.rows is None else points.rows
        self.times: Floats = np.require(points.times, np.float64, ["C", "W"])
        self.decay_times = np.empty(0)
        if half_life:
            timestamps = first_row + np.arange(line_count) if times is None else times
            self.decay_times = timestamps / half_life.amount
        self.placement = Placement(np.empty(line_count, np.int64), np.empty(line_count))
        self.example_indices = np.empty(line_count, np.int64)
        self.sphere_rows = np.empty(0, np.int64)
        """The sphere row of each signature, or -1."""
        self.processed_count = 0
        self.example_count = 0
        self.forced_example_indices: list[int] = []

    def find_unassigned_signatures(self) -> tuple[list[int], list[int]]:
        """Return the first uncounted line of each signature without a sphere, and the signatures' indices."""
        if not self.processed_count:
            unassigned_indices = np.flatnonzero(self.sphere_rows < 0)
            return self.points.first_line_indices[unassigned_indices].tolist(), unassigned_indices.tolist()
        signature_indices = self.points.signature_indices
        line_indices = self.processed_count + np.flatnonzero(
            self.sphere_rows[signature_indices[self.processed_count :]] < 0
        )
        line_indices = line_indices[np.sort(np.unique(signature_indices[line_indices], return_index=True)[1])]
        return line_indices.tolist(), signature_indices[line_indices].tolist()

    def count_lines(self, stop: int, statistics: TemplateStatistics, next_id: int) -> int:
        """Add the uncounted lines before index `stop` to `statistics`, and return the next unused id."""
        points = self.points
        next_id, new_example_count = count_template_lines(
            statistics.integer_fields,
            statistics.float_fields,
            self.sphere_rows,
            points.signature_indices,
            points.levels,
            self.stream_rows,
            self.times,
            self.weights,
            self.decay_times,
            self.processed_count,
            stop,
            next_id,
            self.placement.ids,
            self.placement.distances,
            self.example_indices[self.example_count :],
        )
        self.example_count += new_example_count
        self.processed_count = stop
        return next_id

    def add_example(self, line_index: int) -> None:
        """Retain a line that has not been counted yet, whatever the size of its template."""
        self.forced_example_indices.append(line_index)

    def take_examples(self) -> list[pa.RecordBatch]:
        """Return the examples selected since the previous call, as zero or one batch."""
        line_indices = self.example_indices[: self.example_count]
        if self.forced_example_indices:
            line_indices = np.union1d(line_indices, self.forced_example_indices)
        self.forced_example_indices = []
        self.example_count = 0
        if not len(line_indices):
            return []
        lines = truncate_lines(self.points.lines.take(line_indices))
        return [
            pa.record_batch(
                {"id": self.placement.ids[line_indices], "row": self.stream_rows[line_indices], "line": lines}
            )
        ]
