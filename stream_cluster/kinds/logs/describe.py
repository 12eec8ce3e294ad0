"""Compute the snapshot fields of each cluster of log lines."""

from collections import defaultdict
from functools import reduce
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from stream_cluster.core.arrays import Ints
from stream_cluster.core.points import ModelIdPartition, Partition
from stream_cluster.kinds.logs.distance import Template, merge_template_texts
from stream_cluster.kinds.logs.header import LEVEL_NAMES
from stream_cluster.kinds.logs.lines import decode_lines, format_example_line
from stream_cluster.kinds.logs.points import (
    FIRST_LEVEL_COLUMN,
    FIRST_ROW_COLUMN,
    FIRST_TIME_COLUMN,
    LAST_ROW_COLUMN,
    LAST_TIME_COLUMN,
    SIZE_COLUMN,
    LogPoints,
    TemplateSummary,
)
from stream_cluster.kinds.logs.regexes import LineFormat, RegexBuilder
from stream_cluster.kinds.logs.rendering import find_exception_types, render_template
from stream_cluster.kinds.logs.spheres import DEFAULT_RADIUS, TemplateSpheres
from stream_cluster.kinds.recluster import SnapshotInput

MAX_DISPLAYED_EXAMPLES = 3
MAX_SAMPLED_LINES = 2000
"""The number of lines, divided among the templates, from which wildcard values are counted."""
MIN_LINES_PER_TEMPLATE = 4
MAX_DISPLAYED_FAMILY_TEMPLATES = 20
TIMELINE_BIN_COUNT = 24
MIN_TIMELINE_SAMPLE_LINES = 8
"""With fewer sampled lines, a timeline is estimated from the template's examples."""
NEW_TEMPLATE_STREAM_FRACTION = 0.75
"""A template that first occurs after this fraction of the stream is marked as new."""
MIN_STREAM_RECORDS = 100
"""In a shorter stream, a late first occurrence is not significant."""

MAX_LINES_PER_SAMPLED_TEMPLATE = 32
"""Bounds the rendering cost in `describe_sample`."""
MAX_EPOCH_SECONDS = 6e10
"""Excludes the infinite times of a template without timestamps, and years that ISO 8601 cannot hold."""

ClusterFields = dict[str, Any]


def describe_templates(
    snapshot_input: SnapshotInput[LogPoints, TemplateSummary], partition: Partition, line_format: LineFormat
) -> dict[int, ClusterFields]:
    """Return each cluster's fields from the model's statistics, which include unsampled templates."""
    clusters = partition.get_clusters(snapshot_input.summary.ids)
    has_template_clusters = isinstance(partition, ModelIdPartition)
    describer = _TemplateDescriber(snapshot_input, line_format)
    rows_by_cluster = _group_indices(clusters)
    describer.index_examples(
        list(rows_by_cluster.values()) if has_template_clusters else [[row] for row in range(len(clusters))]
    )
    descriptions = dict[int, ClusterFields]()
    for cluster, rows in rows_by_cluster.items():
        if cluster >= 0:
            fields = (
                describer.describe_template(rows)
                if has_template_clusters
                else describer.describe_family(rows)
            )
            descriptions[cluster] = fields | describer.describe_activity(rows)
    for template_id, cluster in zip(
        partition.micro_cluster_ids.tolist(), partition.clusters.tolist(), strict=True
    ):
        if has_template_clusters and template_id != cluster and cluster in descriptions:
            descriptions[cluster].setdefault("merged", []).append(template_id)
    return descriptions


class _TemplateDescriber:
    """Computes cluster fields. Each method takes a cluster as a list of `rows` of the summary."""

    def __init__(
        self, snapshot_input: SnapshotInput[LogPoints, TemplateSummary], line_format: LineFormat
    ) -> None:
        summary = snapshot_input.summary
        points = snapshot_input.points
        self.line_format = line_format
        self.template_texts = summary.spheres.template_texts
        self.integer_fields = summary.statistics.integer_fields.tolist()
        self.float_fields = summary.statistics.float_fields.tolist()
        self.sample_lines = decode_lines(points.lines)
        self.sample_indices_by_row = _group_indices(summary.rows(snapshot_input.placement.ids))
        self.example_lines = decode_lines(summary.examples["line"])
        self.example_rows = summary.examples["row"].to_pylist()
        self.example_indices_by_row = _group_indices(summary.rows(summary.examples["id"].to_numpy()))
        self.records_read = int(summary.statistics.integer_fields[:, LAST_ROW_COLUMN].max(initial=0)) + 1
        self.max_lines_per_template = max(
            MAX_SAMPLED_LINES // max(len(self.template_texts), 1), MIN_LINES_PER_TEMPLATE
        )
        self.is_sample_sparse = snapshot_input.sample.ages is None and not snapshot_input.sample.is_complete

    def index_examples(self, row_groups: list[list[int]]) -> None:
        """Set the templates, each a list of rows, whose lines the regex of another must not match."""
        examples = {
            rows[0]: (
                _compute_covering_template([self.template_texts[row] for row in rows]),
                self.example_lines[indices[0]],
            )
            for rows in row_groups
            if (indices := self.example_indices_by_row[rows[0]])
        }
        self.regex_builder = RegexBuilder(self.line_format, examples)

    def describe_template(self, rows: list[int]) -> ClusterFields:
        """Return the text fields of the single template that covers `rows`."""
        template = _compute_covering_template([self.template_texts[row] for row in rows])
        examples = [
            self.example_lines[index]
            for index in sorted(index for row in rows for index in self.example_indices_by_row[row])
        ]
        sampled_lines = [
            self.sample_lines[index] for row in rows for index in self.sample_indices_by_row[row]
        ]
        lines = max(examples, sampled_lines, key=len)
        size = sum(self.integer_fields[row][SIZE_COLUMN] for row in rows)
        fields = render_template(
            template, lines, self.max_lines_per_template, len(lines) >= size, self.line_format.header_columns
        )
        if exception_types := find_exception_types([*sampled_lines, *examples]):
            ellipsis = ", …" * (len(exception_types) > MAX_DISPLAYED_EXAMPLES)
            fields["exceptions"] = exception_types
            fields["description"] += f"  ({', '.join(exception_types[:MAX_DISPLAYED_EXAMPLES])}{ellipsis})"
        return fields | {
            "regex": self.regex_builder.build_regex(template, [*examples, *sampled_lines], rows[0]),
            "examples": [
                format_example_line(line) for line in list(dict.fromkeys(examples))[:MAX_DISPLAYED_EXAMPLES]
            ],
        }

    def describe_family(self, rows: list[int]) -> ClusterFields:
        """Return the text fields of a cluster of several templates."""
        rows = sorted(rows, key=lambda row: -self.integer_fields[row][SIZE_COLUMN])
        members = [self.describe_template([row]) for row in rows[:MAX_DISPLAYED_FAMILY_TEMPLATES]]
        examples = [line for member in members[:MAX_DISPLAYED_EXAMPLES] for line in member["examples"][:1]]
        return _combine_family_fields(members, [self._build_row_regex(row) for row in rows]) | {
            "examples": examples
        }

    def _build_row_regex(self, row: int) -> str:
        lines = [self.example_lines[index] for index in self.example_indices_by_row[row]]
        return self.regex_builder.build_regex(Template.from_text(self.template_texts[row]), lines, row)

    def describe_activity(self, rows: list[int]) -> ClusterFields:
        """Return the levels, the first and last occurrence and, for a rare template, the timeline."""
        integer_rows = [self.integer_fields[row] for row in rows]
        float_rows = [self.float_fields[row] for row in rows]
        fields = _describe_levels(list(map(sum, zip(*integer_rows, strict=True)))[FIRST_LEVEL_COLUMN:])
        first_row = min(values[FIRST_ROW_COLUMN] for values in integer_rows)
        last_row = max(values[LAST_ROW_COLUMN] for values in integer_rows)
        fields |= {"first_seen": first_row, "last_seen": last_row}
        first_time = min(values[FIRST_TIME_COLUMN] for values in float_rows)
        last_time = max(values[LAST_TIME_COLUMN] for values in float_rows)
        if max(abs(first_time), abs(last_time)) < MAX_EPOCH_SECONDS:
            fields |= {"first_time": _format_timestamp(first_time), "last_time": _format_timestamp(last_time)}
        if (
            self.records_read >= MIN_STREAM_RECORDS
            and first_row >= NEW_TEMPLATE_STREAM_FRACTION * self.records_read
        ):
            fields["new"] = True
        if (
            self.is_sample_sparse
            and sum(len(self.sample_indices_by_row[row]) for row in rows) < MIN_TIMELINE_SAMPLE_LINES
        ):
            example_rows = [
                [self.example_rows[index] for index in self.example_indices_by_row[row]] for row in rows
            ]
            fields["timeline"] = _estimate_timeline(
                list(zip(example_rows, integer_rows, strict=True)), self.records_read
            )
        return fields


def describe_sample(points: LogPoints, labels: Ints, line_format: LineFormat) -> dict[int, ClusterFields]:
    """Return each cluster's fields from templates mined in the sample, for a model without templates."""
    spheres = TemplateSpheres(DEFAULT_RADIUS, (), [], [])
    for signature in points.signatures:
        spheres.add_signature(signature)
    sphere_rows = np.array([spheres.find_sphere(signature) for signature in points.signatures])[
        points.signature_indices
    ]
    descriptions = {}
    for cluster, line_indices in _group_indices(labels).items():
        groups = sorted(_group_indices(sphere_rows[line_indices]).items(), key=lambda group: -len(group[1]))
        texts = [spheres.template_texts[row] if row >= 0 else "*" for row, _ in groups]
        members: list[ClusterFields] = []
        regexes = []
        for text, (_, group) in zip(texts, groups, strict=True):
            lines = decode_lines(
                points.lines.take(np.array(line_indices)[group[:MAX_LINES_PER_SAMPLED_TEMPLATE]])
            )
            template = Template.from_text(text)
            regexes.append(RegexBuilder(line_format, {}).build_regex(template, lines))
            if len(members) < MAX_DISPLAYED_FAMILY_TEMPLATES:
                members.append(
                    render_template(template, lines, len(lines), False, line_format.header_columns)
                )
        levels = np.bincount(points.levels[line_indices], minlength=len(LEVEL_NAMES)).tolist()
        descriptions[cluster] = _combine_family_fields(members, regexes) | _describe_levels(levels)
    return descriptions


def _combine_family_fields(members: list[ClusterFields], regexes: list[str]) -> ClusterFields:
    """Combine the fields of several templates, ordered by descending frequency, into those of one cluster."""
    fields = members[0] | {"regex": "(?s)" + "|".join(regex.removeprefix("(?s)") for regex in regexes)}
    if len(regexes) > 1:
        fields["description"] += f"  (and {len(regexes) - 1:,} related)"
        fields["templates"] = [member["template"] for member in members]
    return fields


def _compute_covering_template(texts: list[str]) -> Template:
    """Return a template that covers all template `texts`."""
    return Template.from_text(reduce(merge_template_texts, texts))


def _describe_levels(counts: list[int]) -> ClusterFields:
    """Return the highest severity as `level`, and the counts as `levels` if there are several."""
    count_by_level = {name: count for name, count in zip(LEVEL_NAMES, counts, strict=True) if name and count}
    return {
        "level": next(reversed(count_by_level), None),
        **({"levels": count_by_level} if len(count_by_level) > 1 else {}),
    }


def _estimate_timeline(templates: list[tuple[list[int], list[int]]], records_read: int) -> list[int]:
    """Estimate the line count of each timeline bin, by linear interpolation between examples.

    `templates` holds, for each template, the stream rows of its examples and its integer statistics.
    """
    timeline = [0.0] * TIMELINE_BIN_COUNT
    for rows, counts in templates:
        # The template's size at each example: 1, 2, 3, 4, 8, 16...
        sizes = [
            min(rank + 1 if rank < 4 else 2 ** (rank - 1), counts[SIZE_COLUMN]) for rank in range(len(rows))
        ]
        checkpoints = [*zip(sorted(rows), sizes, strict=True), (counts[LAST_ROW_COLUMN], counts[SIZE_COLUMN])]
        for (start, previous_count), (end, count) in pairwise([(counts[FIRST_ROW_COLUMN], 0), *checkpoints]):
            last_bin = end * TIMELINE_BIN_COUNT // records_read
            first_bin = start * TIMELINE_BIN_COUNT // records_read if count > previous_count + 1 else last_bin
            for bin_index in range(first_bin, last_bin + 1):
                timeline[bin_index] += (count - previous_count) / (last_bin + 1 - first_bin)
    return [
        count - previous_count
        for previous_count, count in pairwise(map(round, accumulate(timeline, initial=0)))
    ]


def _format_timestamp(seconds: float) -> str:
    return f"{np.datetime64(int(seconds // 1), 's')}+00:00"


def _group_indices(values: Ints) -> dict[int, list[int]]:
    indices = defaultdict(list)
    for index, value in enumerate(values.tolist()):
        indices[value].append(index)
    return indices
