"""Sequential FOREL for log lines: each sphere of signatures is a template."""

from functools import cached_property, lru_cache
from itertools import repeat
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa

from stream_cluster.core.arrays import Floats, Ints, concatenate_tables, select_rows
from stream_cluster.core.decay import HalfLife
from stream_cluster.core.points import Placement, find_sorted_indices
from stream_cluster.core.schema import stored
from stream_cluster.errors import SettingsError
from stream_cluster.kinds.attributes import hash_text
from stream_cluster.kinds.base import RecordEncoder
from stream_cluster.kinds.logs.assignment import BatchAssignment
from stream_cluster.kinds.logs.distance import Template, merge_template_texts, split_fields
from stream_cluster.kinds.logs.eviction import EvictedTemplates, order_for_eviction
from stream_cluster.kinds.logs.examples import NO_EXAMPLES, select_examples
from stream_cluster.kinds.logs.masks import encode_protected_words
from stream_cluster.kinds.logs.points import (
    CLOCK_COLUMN,
    FIRST_ROW_COLUMN,
    ID_COLUMN,
    LAST_ROW_COLUMN,
    SIZE_COLUMN,
    LogPoints,
    SignaturePoints,
    TemplateSummary,
    compute_dense_encoding,
)
from stream_cluster.kinds.logs.spheres import DEFAULT_RADIUS, TemplateSpheres
from stream_cluster.kinds.logs.template_counts import (
    add_counts,
    compute_decayed_weights,
    create_empty_statistics,
)
from stream_cluster.kinds.logs.upgrade import upgrade_template_texts
from stream_cluster.online.model import OnlineModel
from stream_cluster.settings import ModelConfig

DEFAULT_TEMPLATE_BUDGET = 10_000
MAX_CACHED_SIGNATURES = 1 << 18
MAX_ALIASES = 1 << 14
MAX_CHUNKS = 32
"""Longer lists of key or example chunks are concatenated."""
MIN_ROW_CAPACITY = 64
EVICTION_DIVISOR = 4
"""An eviction frees a quarter of the budget, which amortizes the cost of compaction."""


@stored("logs.model")
class LogForel(OnlineModel):
    """Sequential FOREL over signatures. Each sphere is a micro-cluster whose center is a template.

    A new signature joins a sphere within `radius` (see `spheres`) or starts one. Merged spheres keep the
    oldest id. Above `budget` templates, those of lowest weight are evicted, errors last. Their lines count
    as noise until they return.
    Words in `protected` never become wildcards.
    """

    options: ClassVar[frozenset[str]] = frozenset({"radius"})

    def __init__(
        self,
        radius: float = DEFAULT_RADIUS,
        budget: int = DEFAULT_TEMPLATE_BUDGET,
        half_life: HalfLife = None,
        protected: tuple[str, ...] = (),
    ) -> None:
        super().__init__(half_life)
        self.radius = radius
        self.budget = budget
        self.protected = protected
        self._spheres = TemplateSpheres(radius, protected, [], [])
        self._statistics = create_empty_statistics(MIN_ROW_CAPACITY)
        self._merge_targets = np.arange(MIN_ROW_CAPACITY)
        """For each row, the row that it has merged into, or itself."""
        self._active_count = 0
        self._next_id = 0
        self._line_count = 0
        self._now = 0.0
        """The current time, in half-lives."""
        self._key_row_chunks: list[Ints] = []
        """Arrays of shape (n, 2): the hash of a signature or abstract signature, and its sphere's row."""
        self._examples = [NO_EXAMPLES]
        self._aliases: list[int] = []
        """A flat list of (merged id, target id) pairs, in merge order."""
        self._dropped_count = 0
        self._evicted_templates: EvictedTemplates | None = None
        self._upgrade_encoder: RecordEncoder[LogPoints] | None = None
        """In a state of format 1, whose templates have outdated signatures: the encoder of its stream."""

    @classmethod
    def from_settings(cls, config: ModelConfig) -> Self:
        if config.k and config.uses_model_partition:
            raise SettingsError(
                "-k groups log templates at a snapshot: it requires --recluster auto, got none"
            )
        radius = config.radius or DEFAULT_RADIUS
        budget = config.budget or DEFAULT_TEMPLATE_BUDGET
        return cls(radius, budget, config.half_life, encode_protected_words(config))

    @cached_property
    def _row_by_key(self) -> dict[int, int]:
        return {key: row for pairs in self._key_row_chunks for key, row in pairs.tolist()}

    def learn(self, points: LogPoints, weights: Floats, times: Floats | None = None) -> Placement:  # type: ignore[override]
        self._upgrade_templates()
        assignment = BatchAssignment(points, weights, times, self._line_count, self._half_life)
        while assignment.processed_count < len(points):
            self._learn_until_full(assignment)
        self._line_count = int(assignment.stream_rows[-1]) + 1 if len(points) else self._line_count
        return assignment.placement

    def place(self, points: SignaturePoints) -> Placement:  # type: ignore[override]
        self._upgrade_templates()
        rows = self._look_up_rows(points.signature_hashes)
        for signature_index in np.flatnonzero(rows < 0).tolist():
            rows[signature_index] = self._spheres.find_sphere(points.signatures[signature_index])
        statistics = select_rows(self._statistics, rows)
        integer_fields = statistics.integer_fields
        active_mask = (rows >= 0) & (compute_decayed_weights(statistics, self._now) > 0)
        ids = np.where(active_mask, integer_fields[:, ID_COLUMN], -1)
        scores = 1 / (1 + active_mask * integer_fields[:, SIZE_COLUMN])
        return Placement(ids.take(points.signature_indices), scores.take(points.signature_indices))

    def reserve_ids(self, count: int) -> None:
        self._next_id = count

    def summary(self) -> TemplateSummary:
        self._upgrade_templates()
        weights = compute_decayed_weights(self._statistics, self._now)
        rows = np.flatnonzero(weights > 0)
        rows = rows[np.argsort(self._statistics.integer_fields[rows, ID_COLUMN])]
        statistics = select_rows(self._statistics, rows)
        spheres = self._select_spheres(rows)
        ids = statistics.integer_fields[:, ID_COLUMN].copy()
        sizes = statistics.integer_fields[:, SIZE_COLUMN].copy()
        aliases = self._resolve_aliases(ids)
        notices: tuple[str, ...] = ()
        if self._dropped_count:
            notices = (
                f"{self._dropped_count:,} rare templates did not fit the budget of {self.budget:,}; "
                "their lines count as noise",
            )
        return TemplateSummary(
            ids,
            weights[rows],
            sizes,
            compute_dense_encoding(spheres.template_texts),
            np.zeros(len(ids)),
            ids,
            spheres,
            statistics,
            select_examples(self._examples, ids, aliases),
            aliases,
            notices,
        )

    def get_aliases(self) -> Ints:
        target_by_id: dict[int, int] = {}
        for merged_id, target_id in zip(self._aliases[-2::-2], self._aliases[::-2], strict=True):
            target_by_id[merged_id] = target_by_id.get(target_id, target_id)
        return np.array(list(target_by_id.items())[::-1], np.int64).reshape(-1, 2)

    def get_templates(self) -> dict[int, str]:
        rows = np.flatnonzero(compute_decayed_weights(self._statistics, self._now) > 0)
        ids = self._statistics.integer_fields[rows, ID_COLUMN].tolist()
        return dict(zip(ids, map(self._spheres.template_texts.__getitem__, rows.tolist()), strict=True))

    def merge(self, other: Self) -> None:
        self.merge_templates(other)

    def merge_templates(self, other: Self) -> Ints:
        self._upgrade_templates()
        other_summary = other.summary()
        statistics = other_summary.statistics
        integer_fields, float_fields = statistics
        # The other model's rows follow this model's. Event times already share their origin.
        row_offset = self._line_count
        time_offset = 0 if self._half_life and self._half_life.is_duration else self._now
        integer_fields[:, [FIRST_ROW_COLUMN, LAST_ROW_COLUMN]] += row_offset
        float_fields[:, CLOCK_COLUMN] += time_offset
        self._now = max(self._now, other._now + time_offset)
        self._line_count += other._line_count
        self._dropped_count += other._dropped_count
        ids = np.empty(len(integer_fields), np.int64)
        for index, (text, variant_count) in enumerate(
            zip(other_summary.spheres.template_texts, other_summary.spheres.variant_counts, strict=True)
        ):
            new_row = len(self._spheres.template_texts)
            row, merged_rows = self._add_signature(text, variant_count)
            if row == new_row and not merged_rows:
                self._restore_template(hash_text(text), row)
            self._absorb_rows(row, merged_rows)
            integer_fields[index, ID_COLUMN] = self._next_id
            add_counts(statistics, [index], self._statistics, row)
            ids[index] = self._statistics.integer_fields[row, ID_COLUMN]
            self._next_id += int(ids[index] == self._next_id)
            if self._is_full():
                self._evict_templates(-1)
        example_ids = ids[other_summary.rows(other_summary.examples["id"].to_numpy())]
        rows = other_summary.examples["row"].to_numpy()
        self._examples.append(
            pa.record_batch(
                {"id": example_ids, "row": rows + row_offset, "line": other_summary.examples["line"]}
            )
        )
        self._compact_rows(np.flatnonzero(compute_decayed_weights(self._statistics, self._now) > 0))
        return np.column_stack([other_summary.ids, ids])

    def _upgrade_templates(self) -> None:
        """Recompute outdated templates from their examples. Those that become equal merge."""
        if not (encoder := self._upgrade_encoder):
            return
        self._upgrade_encoder = None
        self._key_row_chunks = []
        self._compact_rows(np.flatnonzero(compute_decayed_weights(self._statistics, self._now) > 0))
        ids = self._statistics.integer_fields[: self._active_count, ID_COLUMN]
        texts = upgrade_template_texts(self._spheres, ids, self._examples[0], encoder)
        row_by_words: dict[tuple[str, ...], int] = {}
        for row, text in enumerate(texts):
            target_row = row_by_words.setdefault(Template.from_text(split_fields(text)[0]).words, row)
            texts[target_row] = merge_template_texts(texts[target_row], text)
            self._absorb_rows(target_row, [row] * (target_row != row))
        self._spheres.template_texts = texts
        self._compact_rows(np.array(list(row_by_words.values()), np.int64))

    def _learn_until_full(self, assignment: BatchAssignment) -> None:
        """Assign new signatures in order, until the batch ends or the model or its key cache is full.

        Counting is deferred until a merge or an eviction would change the ids of the pending lines.
        """
        points = assignment.points
        rows = self._look_up_rows(points.signature_hashes)
        assignment.sphere_rows = rows
        first_line_indices, new_signature_indices = assignment.find_unassigned_signatures()
        row_by_key = self._row_by_key
        key_row_pairs = list[int]()
        is_full = False
        for line_index, signature_index, key in zip(
            first_line_indices,
            new_signature_indices,
            points.signature_hashes[new_signature_indices].tolist(),
            strict=True,
        ):
            new_row = len(self._spheres.template_texts)
            row, merged_rows = self._find_or_add_sphere(points.signatures[signature_index], key_row_pairs)
            if row == new_row and not merged_rows and self._restore_template(key, row):
                assignment.add_example(line_index)
            if merged_rows:
                if any(merged_row < len(self._spheres.template_texts) - 1 for merged_row in merged_rows):
                    self._count_lines(assignment, line_index)
                self._absorb_rows(row, merged_rows)
                rows[:] = np.where(rows >= 0, self._merge_targets[rows], -1)
            rows[signature_index] = row
            row_by_key[key] = row
            key_row_pairs += key, row
            if is_full := self._is_full() or len(row_by_key) >= MAX_CACHED_SIGNATURES:
                break
        self._count_lines(assignment, line_index + 1 if is_full else len(points))
        self._examples += assignment.take_examples()
        if key_row_pairs:
            self._key_row_chunks.append(np.array(key_row_pairs, np.int64).reshape(-1, 2))
        if len(self._key_row_chunks) > MAX_CHUNKS or len(self._examples) > MAX_CHUNKS:
            self._key_row_chunks = [np.concatenate(self._key_row_chunks)] if self._key_row_chunks else []
            self._examples = [pa.concat_batches(self._examples)]
        if len(row_by_key) >= MAX_CACHED_SIGNATURES:
            self._key_row_chunks = []
            row_by_key.clear()
        if self._is_full():
            self._evict_templates(row)

    def _count_lines(self, assignment: BatchAssignment, stop: int) -> None:
        self._next_id = assignment.count_lines(stop, self._statistics, self._next_id)
        if len(assignment.decay_times) and stop:
            self._now = float(assignment.decay_times[stop - 1])

    def _find_or_add_sphere(self, signature: str, key_row_pairs: list[int]) -> tuple[int, list[int]]:
        """Return the signature's row and the rows merged into it.

        A signature whose abstract form is cached needs no neighbor search. New cache entries are appended
        to `key_row_pairs`.
        """
        abstract_key = _hash_abstract_signature(self._spheres.abstract_signature(signature))
        if (row := self._row_by_key.get(abstract_key)) is not None:
            self._spheres.add_variants(row := self._merge_targets.item(row))
            return row, []
        previous_row_count = len(self._spheres.template_texts)
        row, merged_rows = self._add_signature(signature, 1)
        if len(self._spheres.template_texts) == previous_row_count and self._spheres.variant_counts[row] > 1:
            self._row_by_key[abstract_key] = row
            key_row_pairs += abstract_key, row
        return row, merged_rows

    def _look_up_rows(self, keys: Ints) -> Ints:
        rows = np.fromiter(map(self._row_by_key.get, keys.tolist(), repeat(-1)), np.int64, len(keys))
        return np.where(rows >= 0, self._merge_targets[rows], -1)

    def _add_signature(self, signature: str, variant_count: int) -> tuple[int, list[int]]:
        previous_row_count = len(self._spheres.template_texts)
        row, merged_rows = self._spheres.add_signature(signature, variant_count)
        self._active_count += len(self._spheres.template_texts) - previous_row_count - len(merged_rows)
        if previous_row_count == len(self._merge_targets):
            self._statistics = concatenate_tables(
                self._statistics, create_empty_statistics(previous_row_count)
            )
            self._merge_targets = np.append(
                self._merge_targets, np.arange(previous_row_count, 2 * previous_row_count)
            )
        return row, merged_rows

    def _absorb_rows(self, row: int, merged_rows: list[int]) -> None:
        """Add the statistics of `merged_rows` to `row`, and record their ids as aliases."""
        if not merged_rows:
            return
        integer_fields = self._statistics.integer_fields
        nonempty_rows = [merged_row for merged_row in merged_rows if integer_fields[merged_row, SIZE_COLUMN]]
        if nonempty_rows:
            ids = [
                int(integer_fields[merged_row, ID_COLUMN])
                for merged_row in (row, *nonempty_rows)
                if integer_fields[merged_row, SIZE_COLUMN]
            ]
            add_counts(self._statistics, nonempty_rows, self._statistics, row)
            self._aliases += [
                template_id
                for merged_id in ids
                if merged_id != integer_fields[row, ID_COLUMN]
                for template_id in (merged_id, int(integer_fields[row, ID_COLUMN]))
            ]
            integer_fields[nonempty_rows], self._statistics.float_fields[nonempty_rows] = (
                create_empty_statistics(1)
            )
        self._merge_targets[merged_rows] = row
        self._merge_targets = self._merge_targets[self._merge_targets]

    def _is_full(self) -> bool:
        return (
            self._active_count > self.budget
            or len(self._spheres.template_texts) > 2 * self.budget + MIN_ROW_CAPACITY
        )

    def _evict_templates(self, newest_row: int) -> None:
        """Evict the surplus templates, with `newest_row` last, and compact the rows."""
        weights = compute_decayed_weights(self._statistics, self._now)
        active_rows = np.flatnonzero(weights > 0)
        if len(active_rows) > self.budget:
            statistics = select_rows(self._statistics, active_rows)
            newest_index = np.flatnonzero(active_rows == newest_row)
            order = order_for_eviction(statistics, weights[active_rows], newest_index, self.budget)
            eviction_count = len(active_rows) - self.budget + self.budget // EVICTION_DIVISOR
            self._dropped_count += eviction_count
            self._remember_templates(np.sort(active_rows[order[:eviction_count]]))
            active_rows = np.sort(active_rows[order[eviction_count:]])
        self._compact_rows(active_rows)

    def _remember_templates(self, rows: Ints) -> None:
        text_keys = [hash_text(self._spheres.template_texts[row]) for row in rows.tolist()]
        key_index_pairs = np.vstack(
            [self._select_keys(rows), np.column_stack([text_keys, np.arange(len(rows))])]
        )
        self._evicted_templates = self._evicted_templates or EvictedTemplates(self.budget)
        self._evicted_templates.add_templates(select_rows(self._statistics, rows), key_index_pairs)

    def _restore_template(self, key: int, row: int) -> bool:
        """Give the new `row` the id and the statistics of the evicted template with `key`, if any."""
        is_restored = bool(
            self._evicted_templates and self._evicted_templates.restore_template(key, self._statistics, row)
        )
        self._dropped_count -= is_restored
        return is_restored

    def _select_keys(self, rows: Ints) -> Ints:
        """Return the cached keys of the sorted `rows`, each with its index in `rows`."""
        pairs = np.concatenate([np.empty((0, 2), np.int64), *self._key_row_chunks])
        pairs[:, 1] = find_sorted_indices(rows, self._merge_targets[pairs[:, 1]])
        selected_pairs: Ints = pairs[pairs[:, 1] >= 0]
        return selected_pairs

    def _compact_rows(self, active_rows: Ints) -> None:
        """Remove all but `active_rows`, with their examples, aliases and cached keys."""
        ids = np.sort(self._statistics.integer_fields[active_rows, ID_COLUMN])
        aliases = self._resolve_aliases(ids)
        self._examples = [select_examples(self._examples, ids, aliases)]
        self._aliases = aliases[-MAX_ALIASES:].ravel().tolist()
        self._key_row_chunks = [self._select_keys(active_rows)]
        vars(self).pop("_row_by_key", None)
        self._spheres = self._select_spheres(active_rows)
        self._statistics = concatenate_tables(
            select_rows(self._statistics, active_rows),
            create_empty_statistics(len(active_rows) + MIN_ROW_CAPACITY),
        )
        self._merge_targets = np.arange(len(self._statistics.integer_fields))
        self._active_count = len(active_rows)

    def _select_spheres(self, rows: Ints) -> TemplateSpheres:
        texts = self._spheres.template_texts
        variant_counts = self._spheres.variant_counts
        row_list = rows.tolist()
        return TemplateSpheres(
            self.radius,
            self.protected,
            [texts[row] for row in row_list],
            [variant_counts[row] for row in row_list],
        )

    def _resolve_aliases(self, ids: Ints) -> Ints:
        """Return the (merged id, final target id) pairs whose target is in the sorted `ids`."""
        pairs = self.get_aliases()
        return pairs[find_sorted_indices(ids, pairs[:, 1]) >= 0]


@lru_cache(4096)
def _hash_abstract_signature(abstract_signature: str) -> int:
    """Hash with a trailing space, which no signature has, so that the two kinds of key are distinct."""
    return hash_text(abstract_signature + " ")
