"""Encode table records: infer column types, and extend the encoding as columns and categories appear."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from heapq import heapify, heappop, heappush
from typing import Self

import numpy as np
import pyarrow as pa

from stream_cluster.core.arrays import Bools, Floats
from stream_cluster.core.points import Rescale, Sample
from stream_cluster.core.schema import stored
from stream_cluster.errors import InputError
from stream_cluster.kinds.base import EncodedBatch, RecordEncoder
from stream_cluster.settings import ModelConfig
from stream_cluster.tabular import slot_allocation
from stream_cluster.tabular.cells import (
    ColumnArrays,
    compute_present_mask,
    filter_array,
    flatten_columns,
    is_flat_list_type,
    sort_naturally,
)
from stream_cluster.tabular.columns import get_column, is_numeric_type, parse_numbers
from stream_cluster.tabular.encoding import ColumnEncoding, TablePoints
from stream_cluster.tabular.fitting import fit_encoding, fit_late_column
from stream_cluster.tabular.revision import compute_tolerated_mask, infer_tolerance, revise_columns
from stream_cluster.tabular.type_inference import (
    CATEGORY,
    EMPTY,
    NUMBER,
    TIME,
    UNSUPPORTED,
    VECTOR,
    InferredType,
    infer_type,
)
from stream_connectors import Reject
from stream_connectors.schema import concat_batches

LATE_COLUMN_SAMPLE_SIZE = 32
"""A column that the initial records lack is added after this many values, which give its type and scale."""
MIN_FINAL_INFERENCE_RECORDS = 200
"""Types inferred from fewer records are checked again at the next refit."""
MAX_LATE_COLUMNS = 1024
"""Bounds memory when records keep introducing new keys."""
MAX_DISPLAYED_NAMES = 12


@stored("table.encoder")
class TableEncoder(RecordEncoder[TablePoints]):
    """Maintains a `TableEncoding`: a scaled dimension for each number, a one-hot slot for each category."""

    def __init__(self, config: ModelConfig, initial_records: pa.RecordBatch) -> None:
        super().__init__(config)
        cells = self._get_candidate_columns(initial_records)
        inferred_types = {name: self._infer_type(name, cells[name]) for name in sort_naturally(cells)}
        inferred_types = {
            name: inferred_type
            for name, inferred_type in inferred_types.items()
            if inferred_type.kind != EMPTY
        }
        feature_types = {
            name: inferred_type
            for name, inferred_type in inferred_types.items()
            if not inferred_type.exclusion_reason
        }
        feature_types = feature_types or {
            name: inferred_type
            for name, inferred_type in inferred_types.items()
            if inferred_type.kind == NUMBER
        }
        self.excluded_columns = {
            name: str(inferred_type.exclusion_reason)
            for name, inferred_type in inferred_types.items()
            if name not in feature_types
        }
        """The reason for each column of the initial records that is not a feature."""
        if not feature_types:
            reasons = (
                "; ".join(_format_exclusions(self.excluded_columns)) or "all are empty or have another role"
            )
            raise InputError(f"no column holds numbers or categories to cluster: {reasons}")
        self.notices += [
            f"Left out, {names} (--columns brings one in)"
            for names in _format_exclusions(self.excluded_columns)
        ]
        self.late_columns: dict[str, pa.RecordBatch | None] = {}
        """The buffered values of each column that the initial records lack; None once it is resolved."""
        self.provisional_columns = (
            list(feature_types) if len(initial_records) < MIN_FINAL_INFERENCE_RECORDS else []
        )
        """The columns whose types were inferred from few values."""
        self.over_capacity_columns: list[str] = []
        """The columns with more categories than slots."""
        self.tolerances = {
            name: tolerance
            for name, inferred_type in feature_types.items()
            if name not in config.declared_types
            and (tolerance := infer_tolerance(inferred_type, cells[name]))
        }
        """For each column whose type may be revised, the invalid cells that reject no record."""
        self.contradicted_columns: list[str] = []
        """The columns that have had such a cell, sorted."""
        self.encoding = slot_allocation.create_initial_encoding(feature_types)
        nominal_names = self.encoding.category_slots
        self._add_categories(
            (name, category)
            for name in nominal_names
            for category in slot_allocation.rank_categories(cells[name])
        )
        self._fit_encoding(initial_records)

    @property
    def input_columns(self) -> dict[str, str]:
        return {column.name: column.kind for column in self.encoding.columns}

    @property
    def values_per_point(self) -> int:
        return self.encoding.dimension_count

    @property
    def count_notices(self) -> tuple[str, ...]:
        return tuple(
            f"{name} has cells that do not fit its first values: they count as missing, or it counts as a "
            "category if they are frequent (--types declares it)"
            for name in self.contradicted_columns
            if name not in self.late_columns
        )

    def encode_records(self, records: pa.RecordBatch, learn: bool) -> EncodedBatch[TablePoints]:
        cells = self._get_candidate_columns(records, self.encoding.column_names)
        cells = {name: values for name, values in cells.items() if name not in self.excluded_columns}
        points = self.encoding.parse_columns(cells, len(records))
        rejects = self._collect_rejects(points, learn)
        valid_mask = _compute_nonempty_mask(points)
        if rejects or valid_mask is not None:
            valid_mask = np.ones(len(records), np.bool_) if valid_mask is None else valid_mask
            valid_mask[[reject.at for reject in rejects]] = False
            points = points.filter_records(valid_mask)
        return EncodedBatch(self._extend_encoding(points) if learn else points, valid_mask, rejects)

    def truncate_records(self, records: pa.RecordBatch) -> pa.RecordBatch:
        """Drop the columns past `MAX_LATE_COLUMNS`, and keep vectors lists, so that batches concatenate."""
        if len(self.late_columns) >= MAX_LATE_COLUMNS:
            names = {*self.encoding.column_names, *self.excluded_columns, *self.late_columns}
            names.update(self.config.role_columns)
            records = records.select([i for i, name in enumerate(records.schema.names) if name in names])
        for column in self.encoding.columns:
            if column.kind == VECTOR and (index := records.schema.get_field_index(column.name)) >= 0:
                element_type = getattr(records[index].type, "value_type", pa.null())
                if not is_numeric_type(element_type):
                    matrix = column.parse_values(records[index])[0].T
                    vectors = [None if np.isnan(row).all() else row for row in matrix]
                    records = records.set_column(
                        index, column.name, pa.array(vectors, pa.list_(pa.float64()))
                    )
        return records

    def refit_encoding(self, get_sample: Callable[[], Sample]) -> Rescale | None:
        previous_encoding = self.encoding
        records = get_sample().records
        cells = self._get_candidate_columns(records)
        self._revise_types(cells)
        for name in self.over_capacity_columns:
            if name in cells:
                self.encoding = slot_allocation.replace_rare_categories(self.encoding, name, cells[name])
        self._fit_encoding(records)
        slots = self.encoding.numeric_slots
        has_same_slots = previous_encoding.dimension_count == self.encoding.dimension_count
        if has_same_slots and np.array_equal(previous_encoding.scale[slots], self.encoding.scale[slots]):
            self.encoding = replace(
                self.encoding, center=previous_encoding.center
            )  # avoids a rescale of the model
        return previous_encoding.compute_rescale(self.encoding)

    def merge_encoder(self, other: Self) -> Rescale | None:
        self.encoding = slot_allocation.merge_encodings(self.encoding, other.encoding)
        self.late_columns = (
            other.late_columns
            | self.late_columns
            | {column.name: None for column in other.encoding.columns if column.name in other.late_columns}
        )
        self.over_capacity_columns += [
            name for name in other.over_capacity_columns if name not in self.over_capacity_columns
        ]
        self.over_capacity_columns = [
            name for name in self.over_capacity_columns if name in self.encoding.category_slots
        ]
        self.contradicted_columns = sorted({*self.contradicted_columns, *other.contradicted_columns})
        for notice in other.notices:
            self._add_notice(notice)
        return other.encoding.compute_rescale(self.encoding)

    def _get_candidate_columns(
        self, records: pa.RecordBatch, feature_names: Collection[str] = ()
    ) -> dict[str, pa.Array]:
        """Return the allowed columns, and `feature_names` even if a later run gives one of them a role."""
        config = self.config
        cells = flatten_columns(records)
        declared_types = config.declared_types
        ignored_names = (name for name, column_type in declared_types.items() if column_type == "ignore")
        excluded_names = (*config.ignore, *ignored_names, *config.role_columns)
        return {
            name: values
            for name, values in cells.items()
            if (not _is_listed(name, excluded_names) or name in feature_names)
            and (not config.columns or _is_listed(name, config.columns))
        }

    def reparse_sample(self, points: TablePoints) -> TablePoints:
        """Return the sample's `points` in the types that the next refit would give their columns."""
        inferred_types = self._infer_doubtful_types(points.column_arrays, ())
        encoding, changed_names = revise_columns(self.encoding, inferred_types, points.column_arrays)
        return encoding.parse_columns(points.column_arrays, len(points)) if changed_names else points

    def _infer_type(self, name: str, values: pa.Array) -> InferredType:
        declared_type = self.config.declared_types.get(name)
        if declared_type == CATEGORY:
            return InferredType(CATEGORY)
        inferred_type = infer_type(name, values)
        if declared_type == NUMBER:
            is_numeric = inferred_type.kind in (VECTOR, TIME)
            return inferred_type._replace(exclusion_reason=None) if is_numeric else InferredType(NUMBER)
        if name not in self.config.columns:
            return inferred_type
        if inferred_type.kind == UNSUPPORTED:
            return InferredType(CATEGORY) if is_flat_list_type(values) else inferred_type
        return inferred_type._replace(exclusion_reason=None)

    def _infer_doubtful_types(
        self, cells: ColumnArrays, other_names: Iterable[str]
    ) -> dict[str, InferredType]:
        """Infer the types of `other_names`, and of the columns that have had unexpected values."""
        names = {*self.contradicted_columns, *self.over_capacity_columns, *other_names}
        return {
            name: self._infer_type(name, cells[name])
            for name in self.encoding.column_names
            if name in names and name in cells
        }

    def _revise_types(self, cells: ColumnArrays) -> None:
        """Convert or exclude the columns whose sample contradicts their first values."""
        inferred_types = self._infer_doubtful_types(cells, self.provisional_columns)
        self.encoding, changed_names = revise_columns(self.encoding, inferred_types, cells)
        for name in changed_names:
            self.late_columns[name] = None
            if name in self.encoding.column_names:
                self._add_notice(f"Read from here on as a {inferred_types[name].kind}: {name}")
            else:
                self._add_notice(f"Left out from here on, as {inferred_types[name].exclusion_reason}: {name}")
        self.over_capacity_columns = [
            name for name in self.over_capacity_columns if name in self.encoding.category_slots
        ]
        self.provisional_columns = []

    def _add_notice(self, notice: str) -> None:
        if notice not in self.notices:
            self.notices.append(notice)

    def _fit_encoding(self, records: pa.RecordBatch) -> None:
        points = self.encoding.parse_columns(flatten_columns(records), len(records))
        self.encoding = fit_encoding(points, self.read_record_weights(records), self.config)

    def read_record_weights(self, records: pa.RecordBatch) -> Floats:
        """Return the weights without decay, since a scale that followed a short half-life would fluctuate."""
        if not self.config.weight:
            return np.ones(len(records))
        return np.nan_to_num(parse_numbers(get_column(records, self.config.weight))[0], nan=1, posinf=0).clip(
            0
        )

    def _collect_rejects(self, points: TablePoints, learn: bool) -> tuple[Reject, ...]:
        """Reject unparsable numbers, except in late columns: a learned record must remain valid."""
        rejects: dict[int, Reject] = {}
        for column in self.encoding.numeric_columns:
            if (
                column.name not in self.late_columns
                and (error_mask := points.parse_error_masks.get(column.name)) is not None
            ):
                cause = f"{column.name} is not {column.expected_type}"
                cells = filter_array(points.column_arrays[column.name], error_mask)
                is_tolerated = compute_tolerated_mask(self.tolerances.get(column.name), cells)
                if learn and is_tolerated.any():
                    self.contradicted_columns = sorted({*self.contradicted_columns, column.name})
                rows = np.flatnonzero(error_mask)[~is_tolerated].tolist()
                for row, cell in zip(rows, filter_array(cells, ~is_tolerated), strict=True):
                    rejects.setdefault(row, Reject(row, cause, _format_cell(cell)))
        return tuple(sorted(rejects.values()))

    def _extend_encoding(self, points: TablePoints) -> TablePoints:
        """Add new columns and categories in record order, so that batch boundaries have no effect."""
        cells = dict(points.column_arrays)
        previous_encoding = self.encoding
        additions = [
            (row, name, category)
            for name, codes in zip(previous_encoding.category_slots, points.category_codes, strict=True)
            if name in cells
            and name not in self.over_capacity_columns
            and np.count_nonzero(codes < 0) > cells[name].null_count
            for row, category in slot_allocation.find_new_categories(previous_encoding, name, cells[name])
        ]
        additions += self._buffer_late_columns(cells)
        heapify(additions)
        while additions:
            row, name, category = heappop(additions)
            if category:
                self._add_categories([(name, category)])
            elif name not in self.late_columns:
                self._add_notice(f"Left out: new columns past the first {MAX_LATE_COLUMNS:,}")
            else:
                self._add_late_column(name)
                cells[name] = cells[name][row:]
                if name in self.encoding.category_slots:
                    for row_offset, category in slot_allocation.find_new_categories(
                        self.encoding, name, cells[name]
                    ):
                        heappush(additions, (row + row_offset, name, category))
                cells[name] = pa.concat_arrays([pa.nulls(row, cells[name].type), cells[name]])
        if self.encoding is previous_encoding:
            return points
        return replace(self.encoding.parse_columns(cells, len(points)), column_arrays=points.column_arrays)

    def _buffer_late_columns(self, cells: ColumnArrays) -> list[tuple[int, str, str]]:
        """Buffer the first values of unknown columns. Return (row, name, "") where one can be resolved."""
        encoded_names = set(self.encoding.column_names)
        unknown_names = (
            name
            for name in cells
            if name not in encoded_names and self.late_columns.get(name, name) is not None
        )
        rows_by_name = {
            name: present_rows
            for name in unknown_names
            if len(
                present_rows := np.flatnonzero(compute_present_mask(cells[name]))[:LATE_COLUMN_SAMPLE_SIZE]
            )
        }
        additions = []
        for name in sorted(rows_by_name, key=lambda name: (rows_by_name[name][0], name)):
            if name not in self.late_columns and len(self.late_columns) >= MAX_LATE_COLUMNS:
                additions.append((int(rows_by_name[name][0]), name, ""))
                continue
            buffered_batches = [] if (buffered := self.late_columns.get(name)) is None else [buffered]
            selected_rows = rows_by_name[name][: LATE_COLUMN_SAMPLE_SIZE - sum(map(len, buffered_batches))]
            selected_mask = np.bincount(selected_rows, minlength=len(cells[name])) > 0
            values = concat_batches(
                [*buffered_batches, pa.record_batch({name: filter_array(cells[name], selected_mask)})]
            )
            self.late_columns[name] = values
            if len(values) == LATE_COLUMN_SAMPLE_SIZE:
                additions.append((int(selected_rows[-1]), name, ""))
        return additions

    def _add_late_column(self, name: str) -> None:
        values = get_column(self.late_columns[name], name)
        self.late_columns[name] = None
        column_type, exclusion_reason, slot_count = self._infer_type(name, values)
        dimension_count = self.encoding.dimension_count
        if (
            exclusion_reason
            or column_type == EMPTY
            or dimension_count + slot_count > slot_allocation.MAX_SLOT_COUNT
        ):
            self._add_notice(f"Left out, as {exclusion_reason or 'more than there is room for'}: {name}")
            return
        self.provisional_columns.append(name)
        if column_type == CATEGORY:
            self._add_categories((name, category) for category in slot_allocation.rank_categories(values))
        else:
            column = ColumnEncoding(
                name, column_type, tuple(range(dimension_count, dimension_count + slot_count))
            )
            center, scale = fit_late_column(column.parse_values(values)[0], self.encoding, self.config)
            self.encoding = self.encoding.with_column(column, center.tolist(), scale.tolist())

    def _add_categories(self, new_categories: Iterable[tuple[str, str]]) -> None:
        self.encoding, notices = slot_allocation.add_categories(
            self.encoding, new_categories, self.over_capacity_columns
        )
        for notice in notices:
            self._add_notice(f"{notice}: the rarer ones count as missing")


def _is_listed(name: str, names: tuple[str, ...]) -> bool:
    """Return whether `name`, or a column in which it is nested, is one of `names`."""
    return name in names or ("." in name and any(name.startswith(f"{parent}.") for parent in names))


def _compute_nonempty_mask(points: TablePoints) -> Bools | None:
    """Return which records have at least one value, or None if all do."""
    if len(points.numeric_values) and np.isfinite(points.numeric_values[0]).all():
        return None
    valid_mask = np.asarray(
        np.isfinite(points.numeric_values).any(axis=0) | (points.category_codes >= 0).any(axis=0)
    )
    for values in points.column_arrays.values():
        if valid_mask.all():
            break
        valid_mask[~valid_mask] = compute_present_mask(filter_array(values, ~valid_mask))
    return None if valid_mask.all() else valid_mask


def _format_exclusions(reason_by_column: dict[str, str]) -> list[str]:
    lines = []
    for reason in dict.fromkeys(reason_by_column.values()):
        names = [
            name or "the unnamed column"
            for name, column_reason in reason_by_column.items()
            if column_reason == reason
        ]
        suffix = f" and {len(names) - MAX_DISPLAYED_NAMES} more" if len(names) > MAX_DISPLAYED_NAMES else ""
        lines.append(f"as {reason}: {', '.join(names[:MAX_DISPLAYED_NAMES])}{suffix}")
    return lines


def _format_cell(cell: pa.Scalar) -> str:
    if isinstance(cell, pa.LargeStringScalar):
        return str(cell.as_buffer().to_pybytes().decode(errors="replace"))
    return str(cell)
