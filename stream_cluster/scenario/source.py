"""A `Source` that reads a scenario. Positions carry each entry's timestamp and type to the replay clock."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from stream_cluster.errors import InputError
from stream_cluster.scenario.generators import generate_table
from stream_cluster.scenario.recording import read_entries
from stream_cluster.scenario.scenario_file import Scenario
from stream_connectors import Batch, Position, Source
from stream_connectors.contract import empty_batch

GENERATED_RECORDS_PER_SECOND = 1000
"""The simulated arrival rate of generated records."""
MIN_GENERATED_BATCH_RECORDS = 250
"""Amortizes the per-batch overhead."""
TARGET_GENERATED_BATCH_COUNT = 1000
"""Batches of a long stream grow, so that their count stays near this."""


class ScenarioSource(Source):
    """A position has `entry`, `at` and `what`, as in a recording's entries, and the records' `origin`."""

    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self.states_by_entry: dict[int, bytes] = {}
        """Serialized engines that the replay clock has not yet consumed, by entry number."""

    @cached_property
    def generated_table(self) -> pa.Table | None:
        try:
            return None if self.scenario.generator is None else generate_table(**self.scenario.generator)
        except InputError as error:
            raise InputError(f"{self.scenario.path}: {error}") from None

    @property
    def record_count(self) -> int:
        return (
            sum(part.records for part in self.scenario.parts)
            if self.generated_table is None
            else len(self.generated_table)
        )

    def partitions(self) -> list[str]:
        return [str(self.scenario.path.resolve())]

    def files(self) -> list[Path]:
        path = self.scenario.path
        return [path, *(path.with_name(part.file) for part in self.scenario.parts)]

    def read(self, partition: str, position: Position | None = None) -> Iterator[Batch]:
        records_read = 0
        total_records = max(self.record_count, 1)
        for entry_number, (timestamp, entry_type, batch) in enumerate(self._iter_entries(), 1):
            records_read += len(batch)
            if entry_number > (position or {}).get("entry", 0):
                yield replace(
                    batch,
                    position={
                        "entry": entry_number,
                        "at": timestamp,
                        "what": entry_type,
                        "origin": batch.origin,
                    },
                    progress=records_read / total_records,
                )

    def _iter_entries(self) -> Iterator[tuple[float, str, Batch]]:
        if self.generated_table is not None:
            batch_size = max(
                MIN_GENERATED_BATCH_RECORDS, len(self.generated_table) // TARGET_GENERATED_BATCH_COUNT
            )
            for index, records in enumerate(self.generated_table.to_batches(batch_size)):
                yield index * batch_size / GENERATED_RECORDS_PER_SECOND, "batch", Batch(records, {})
            return
        for entry_number, entry in enumerate(read_entries(self.scenario), 1):
            if entry.what == "state":
                self.states_by_entry[entry_number] = entry.payload
            yield entry.at, entry.what, entry.batch if entry.what == "batch" else empty_batch(None)
