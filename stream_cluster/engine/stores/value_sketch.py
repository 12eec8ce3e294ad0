"""The frequent values of each template's wildcards, by lossy counting (Manku and Motwani, 2002).

A template's first records are all counted, and later ones with decreasing probability and inverse weight.
Entries are keyed by a hash of the template's text, so a template that is generalized starts again.
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_cluster.core.arrays import Floats, Ints, concatenate_tables, select_rows
from stream_cluster.core.schema import stored
from stream_cluster.engine.stores.series import compute_uniform
from stream_cluster.engine.stores.stream_stores import translate_ids
from stream_cluster.kinds.attributes import hash_text

MIN_VALUE_FRACTION = 1 / 256
"""A rarer value is forgotten, so a share can be this much too low."""
MAX_SINGLETON_SLOT_RECORDS = 8
"""Among more records, a value that has occurred once is forgotten too."""
DIFFUSE_THINNING_FACTOR = 8
MAX_ENTRIES = 1 << 18
MAX_VALUE_BYTES = 120
MAX_DISPLAYED_VALUES = 5
MAX_PENDING_CHUNKS = 256
WILDCARD_BITS = 8
"""A slot is a template's hash above the index of one of its wildcards."""

type ValueSplitter = Callable[[pa.Array, Ints, Sequence[str]], pa.Array]
"""The signature of `RecordEncoder.split_values`."""


@stored("stores.slot_counts")
class SlotCounts(NamedTuple):
    """Parallel arrays: the totals of slots, or the counts of single values in them."""

    slots: Ints
    weights: Floats
    counts: Floats
    """The number of records that were inspected."""


@stored("stores.value_sketch")
class ValueSketch:
    """Its arrays are replaced and never changed, so that a copy can share them."""

    def __init__(self) -> None:
        self.pending_batches: list[pa.RecordBatch] = []
        self.totals = SlotCounts(np.empty(0, np.int64), np.empty(0), np.empty(0))
        """Sorted by slot."""
        self.entries = self.totals
        self.values = pa.record_batch({"value": pa.array([], pa.large_binary())})
        """Parallel to `entries`."""
        self.diffuse_ids = np.empty(0, np.int64)
        """The templates of which no wildcard has a frequent value."""

    def add_lines(self, lines: pa.Array, rows: Ints, template_ids: Ints, weights: Floats) -> None:
        """Queue the lines whose weight is not 0, but fewer of the templates in `diffuse_ids`."""
        indices = np.flatnonzero(weights > 0)
        factors = np.where(np.isin(template_ids[indices], self.diffuse_ids), DIFFUSE_THINNING_FACTOR, 1)
        selected_mask = compute_uniform(~rows[indices]) * factors < 1
        if len(indices := indices[selected_mask]):
            line_weights = weights[indices] * factors[selected_mask]
            columns = {"line": lines.take(indices), "id": template_ids[indices], "weight": line_weights}
            self.pending_batches.append(pa.record_batch(columns))
        if len(self.pending_batches) > MAX_PENDING_CHUNKS:
            self.pending_batches = [pa.concat_batches(self.pending_batches)]

    def copy_sketch(self) -> ValueSketch:
        clone = copy.copy(self)
        clone.pending_batches = self.pending_batches.copy()
        return clone

    def count_pending(
        self, text_by_id: Mapping[int, str], aliases: Ints, split_values: ValueSplitter
    ) -> None:
        """Count the queued lines under the present templates, and forget the values of earlier ones."""
        if not self.pending_batches:
            return
        pending = pa.concat_batches(self.pending_batches)
        self.pending_batches = []
        texts = list(text_by_id.values())
        hashes = np.array(list(map(_hash_template, texts)), np.int64)
        index_pairs = np.column_stack([np.array(list(text_by_id), np.int64), np.arange(len(texts))])
        id_indices, ids = _encode_keys(pending["id"])
        indices = translate_ids(translate_ids(ids.to_numpy(), aliases), index_pairs, -1)[id_indices]
        lists = split_values(pending["line"], indices, texts)
        lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
        first_slots = np.append(hashes, 0)[indices] - (np.cumsum(lengths) - lengths)
        slots = np.repeat(first_slots, lengths) + np.arange(lengths.sum())
        entries = SlotCounts(slots, np.repeat(pending["weight"].to_numpy(), lengths), np.ones(len(slots)))
        self._add_entries(entries, pc.binary_slice(lists.flatten(), 0, MAX_VALUE_BYTES), _sum_slots(entries))

        self._select_entries(np.flatnonzero(np.isin(_get_template_hashes(self.entries), hashes)))
        self.totals = select_rows(self.totals, np.isin(_get_template_hashes(self.totals), hashes))
        diffuse_hashes = np.setdiff1d(_get_template_hashes(self.totals), _get_template_hashes(self.entries))
        self.diffuse_ids = index_pairs[np.isin(hashes, diffuse_hashes), 0]

    def merge_sketch(self, other: ValueSketch) -> None:
        """Add `other`, which must have no queued lines."""
        self._add_entries(other.entries, other.values["value"], other.totals)

    def describe_wildcards(self, sizes: Mapping[str, int]) -> dict[str, dict[int, tuple[list[Any], bool]]]:
        """Return the top values and their exactness, by template text of `sizes` and wildcard index."""
        slots, weights, counts = self.entries
        total_indices = np.searchsorted(self.totals.slots, slots)
        retained_counts = np.bincount(total_indices, counts, len(self.totals.slots))
        complete_counts = np.where(retained_counts == self.totals.counts, retained_counts, -1)
        order = np.lexsort((-weights, slots))
        ranks = np.arange(len(order)) - np.searchsorted(slots[order], slots[order])
        order = order[ranks < MAX_DISPLAYED_VALUES]
        text_by_hash = {_hash_template(text): text for text in sizes}
        descriptions: dict[str, dict[int, tuple[list[Any], bool]]] = {}
        for slot, complete_count, value, share in zip(
            slots[order].tolist(),
            complete_counts[total_indices[order]].tolist(),
            self.values["value"].take(order).to_pylist(),
            (weights / self.totals.weights[total_indices])[order].tolist(),
            strict=True,
        ):
            wildcard_index = slot & (1 << WILDCARD_BITS) - 1
            if text := text_by_hash.get(slot - wildcard_index):
                is_exact = sizes[text] == complete_count
                top_values, _ = descriptions.setdefault(text, {}).setdefault(wildcard_index, ([], is_exact))
                top_values.append({"value": value.decode(errors="replace"), "share": round(share, 3)})
        return descriptions

    def _add_entries(self, new_entries: SlotCounts, new_values: pa.Array, new_totals: SlotCounts) -> None:
        """A value that is frequent among the new entries stays too, so that a late one can accumulate."""
        self.totals = _sum_slots(concatenate_tables(self.totals, new_totals))
        entries = concatenate_tables(self.entries, new_entries)
        value_indices, values = _encode_keys(pa.concat_arrays([self.values["value"], new_values]))
        slot_indices, slots = _encode_keys(entries.slots)
        indices, pairs = _encode_keys(value_indices * len(slots) + slot_indices)
        pair_values, pair_slots = np.divmod(pairs.to_numpy(), max(len(slots), 1))
        weights, counts = (np.bincount(indices, column).astype(np.float64) for column in entries[1:])
        new_weights = np.bincount(indices[len(self.entries.slots) :], new_entries.weights, len(pairs))

        totals = select_rows(self.totals, np.searchsorted(self.totals.slots, slots.to_numpy()))
        new_slot_weights = np.append(new_totals.weights, np.inf)[
            np.searchsorted(new_totals.slots, totals.slots)
        ]
        frequent_mask = weights >= MIN_VALUE_FRACTION * totals.weights[pair_slots]
        frequent_mask |= new_weights >= MIN_VALUE_FRACTION * new_slot_weights[pair_slots]
        frequent_mask &= (counts > 1) | (totals.counts <= MAX_SINGLETON_SLOT_RECORDS)[pair_slots]
        self.entries = select_rows(SlotCounts(totals.slots[pair_slots], weights, counts), frequent_mask)
        self.values = pa.record_batch({"value": values.take(pair_values[frequent_mask])})
        if len(self.values) > MAX_ENTRIES:
            self._select_entries(np.sort(np.argsort(-self.entries.weights, kind="stable")[:MAX_ENTRIES]))

    def _select_entries(self, indices: Ints) -> None:
        self.entries = select_rows(self.entries, indices)
        self.values = self.values.take(indices)


@lru_cache(1 << 14)
def _hash_template(text: str) -> int:
    return hash_text(text) >> WILDCARD_BITS << WILDCARD_BITS


def _get_template_hashes(counts: SlotCounts) -> Ints:
    return counts.slots >> WILDCARD_BITS << WILDCARD_BITS


def _encode_keys(keys: Ints | pa.Array) -> tuple[Ints, pa.Array]:
    """Return each key's index in the distinct keys, and those in order of first occurrence."""
    encoded = pc.dictionary_encode(keys)
    return encoded.indices.to_numpy().astype(np.int64), encoded.dictionary


def _sum_slots(counts: SlotCounts) -> SlotCounts:
    """Combine the entries of each slot, and sort them."""
    indices, slots = _encode_keys(counts.slots)
    sums = (np.bincount(indices, column).astype(np.float64) for column in counts[1:])
    return select_rows(SlotCounts(slots.to_numpy(), *sums), np.argsort(slots.to_numpy()))
