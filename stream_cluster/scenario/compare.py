"""Run algorithms on scenarios with several seeds, and compute the same metrics for each."""

import pickle
import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from stream_cluster.core import serialization
from stream_cluster.core.arrays import Ints, Matrix
from stream_cluster.engine.detection import get_initial_records
from stream_cluster.engine.learner import Learner
from stream_cluster.errors import InputError, SettingsError
from stream_cluster.kernels import compile_events
from stream_cluster.online.model import OnlineModel
from stream_cluster.online.registry import ALGORITHMS
from stream_cluster.scenario.external_models import BASELINES, ExternalModel, import_model_class
from stream_cluster.scenario.replay import Replay
from stream_cluster.scenario.scenario_file import Scenario
from stream_cluster.scenario.scores import compute_ari, compute_arrival_scores
from stream_cluster.tabular.columns import encode_classes
from stream_connectors import Batch, read_all
from stream_connectors.schema import concat_batches

DEFAULT_ALGORITHM = "default"
"""The name that selects the scenario's settings unchanged."""
ALL_ALGORITHMS = (DEFAULT_ALGORITHM, *ALGORITHMS, *BASELINES)
FINAL_WINDOW_RECORDS = 1000
"""The final model is scored on this many last records, since it may have expired earlier clusters."""
METRIC_NAMES = (
    "final_ari",
    "arrival_ari",
    "k",
    "detection_delay",
    "undetected",
    "id_churn",
    "records_per_second",
    "state_kb",
)


@dataclass(frozen=True)
class ComparisonDataset:
    """A scenario's stream for one seed, as records and as centered vectors of unit total variance."""

    scenario: Scenario
    options: dict[str, Any]
    records: Batch
    vectors: Matrix
    valid_rows: Ints
    truth: Ints
    """Class indices from `--truth`, or else the final labels of `DEFAULT_ALGORITHM`."""


def compare_algorithms(
    scenarios: Sequence[Scenario], algorithm_names: Sequence[str], seed_count: int, options: dict[str, Any]
) -> Iterator[dict[str, Any]]:
    """Yield a row per scenario, seed and algorithm. A failed run has `error` instead of metrics."""
    is_online_model = {name: _is_online_model(name) for name in algorithm_names}
    for scenario in scenarios:
        for seed in range(seed_count):
            dataset, reference = _build_dataset(scenario, options, seed)
            for name in algorithm_names:
                row = {"scenario": scenario.path.stem, "entrant": name, "seed": seed, "reference": reference}
                try:
                    if is_online_model[name] and not seed:
                        _warm_up(dataset, name)
                    yield row | (
                        _evaluate_online_model(dataset, name)
                        if is_online_model[name]
                        else _evaluate_external_model(dataset, name, seed)
                    )
                except TimeoutError as error:
                    yield row | {"error": str(error)}
                except Exception as error:  # third-party code can raise any exception
                    yield row | {"error": f"{type(error).__name__}: {error}"}


def _is_online_model(name: str) -> bool:
    """Return whether `name` is an `OnlineModel`, which runs in the engine, or an external model."""
    if name == DEFAULT_ALGORITHM or name in ALGORITHMS:
        return True
    if ":" not in name and name not in BASELINES:
        raise SettingsError(
            f"unknown algorithm {name!r}: choose from {', '.join(ALL_ALGORITHMS)}, or module:Class"
        )
    model_class = import_model_class(name)
    return isinstance(model_class, type) and issubclass(model_class, OnlineModel)


def _build_dataset(scenario: Scenario, options: dict[str, Any], seed: int) -> tuple[ComparisonDataset, str]:
    """Return the dataset and the origin of its reference labels: "truth" or `DEFAULT_ALGORITHM`."""
    if scenario.generator is not None:
        scenario = replace(
            scenario, generator=scenario.generator | {"seed": scenario.generator.get("seed", 0) + seed}
        )
    options = options | {"seed": seed}
    replay = Replay(scenario, options)
    batches = [batch for batch in read_all([replay.source]) if len(batch)]
    if not batches:
        raise InputError(f"{scenario.path}: there are no records")
    all_records = Batch(concat_batches([batch.records for batch in batches]), {})
    # Fit the encoder on the entire stream first, so that external models get a fixed encoding.
    learner = Learner(replay.settings.model, get_initial_records(batches))
    while learner.records_read < len(all_records):
        learner.learn_batch(
            all_records.slice(
                learner.records_read, min(learner.records_read + learner.max_chunk_records, len(all_records))
            )
        )
    prepared = learner.prepare_batch(all_records, learn=False)
    vectors = prepared.points.vectors - prepared.points.vectors.mean(axis=0, dtype=np.float64)
    vectors /= np.sqrt(vectors.var(axis=0).sum()) or 1
    if replay.settings.model.truth:
        truth = encode_classes(all_records.records, replay.settings.model.truth)[0]
        if replay.settings.model.uses_model_partition and not (
            replay.settings.model.k or learner.kind.name == "logs"
        ):
            options["k"] = count_classes(truth)  # external models also receive the true k
        return ComparisonDataset(scenario, options, all_records, vectors, prepared.valid_rows, truth), "truth"
    list(replay.play_scenario())
    truth = replay.engine.label_batch(all_records, 0)["cluster"].fill_null(-1).to_numpy()
    return ComparisonDataset(
        scenario, options, all_records, vectors, prepared.valid_rows, truth
    ), DEFAULT_ALGORITHM


def count_classes(truth: Ints) -> int:
    return len(np.unique(truth[truth >= 0]))


class _CompileTimer(compile_events.Listener):  # type: ignore[misc]
    """Measures the CPU time for which numba holds its lock to load or compile kernels."""

    def __init__(self) -> None:
        self.elapsed_seconds = 0.0
        self.start_times_by_thread = dict[int, list[float]]()

    def on_start(self, _: Any) -> None:
        self.start_times_by_thread.setdefault(threading.get_ident(), []).append(time.thread_time())

    def on_end(self, _: Any) -> None:
        start_times = self.start_times_by_thread.get(threading.get_ident(), [])
        if len(start_times) == 1:
            self.elapsed_seconds += time.thread_time() - start_times[0]
        del start_times[-1:]


def _create_replay(dataset: ComparisonDataset, name: str) -> Replay:
    options = (
        dataset.options | {"on_arrival": True} | ({} if name == DEFAULT_ALGORITHM else {"algorithm": name})
    )
    return Replay(dataset.scenario, options)


def _warm_up(dataset: ComparisonDataset, name: str) -> None:
    """Replay the first two snapshots, so that imports are not timed."""
    with closing(_create_replay(dataset, name).play_scenario()) as snapshots:
        list(islice(snapshots, 2))


def _evaluate_online_model(dataset: ComparisonDataset, name: str) -> dict[str, Any]:
    compile_timer = _CompileTimer()
    replay = _create_replay(dataset, name)
    replay.scorer.is_keeping_all_labels = True
    with compile_events.install_listener("numba:compiler_lock", compile_timer):
        start_time = time.process_time()
        list(replay.play_scenario())
        cpu_seconds = time.process_time() - start_time - compile_timer.elapsed_seconds
    record_count = len(dataset.truth)
    final_batch = replay.engine.label_batch(
        dataset.records.slice(max(record_count - FINAL_WINDOW_RECORDS, 0), record_count), 0
    )
    final_labels = final_batch["cluster"].fill_null(-1).to_numpy()
    labels = np.concatenate(replay.scorer.label_chunks)
    state_bytes = len(serialization.dump(replay.engine))
    is_reclustered = not replay.settings.model.uses_model_partition
    return _compute_metrics(dataset.truth, labels, final_labels, cpu_seconds, state_bytes) | {
        "reclustered": is_reclustered
    }


def _evaluate_external_model(dataset: ComparisonDataset, name: str, seed: int) -> dict[str, Any]:
    truth = dataset.truth[dataset.valid_rows]
    model = ExternalModel(name, count_classes(truth), seed, dataset.vectors.shape[1])
    start_time = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        labels = model.predict_then_learn(dataset.vectors)
    cpu_seconds = time.process_time() - start_time
    final_labels = model.predict_labels(dataset.vectors[-FINAL_WINDOW_RECORDS:])
    return _compute_metrics(truth, labels, final_labels, cpu_seconds, len(pickle.dumps(model.model)))


def _compute_metrics(
    truth: Ints, labels: Ints, final_labels: Ints, cpu_seconds: float, state_bytes: int
) -> dict[str, Any]:
    return compute_arrival_scores(truth, labels) | {
        "final_ari": compute_ari(truth[-len(final_labels) :], final_labels, min(count_classes(truth), 2)),
        "k": len(np.unique(final_labels[final_labels >= 0])),
        "records_per_second": len(truth) / max(cpu_seconds, 1e-9),
        "state_kb": state_bytes / 1000,
    }


def average_over_seeds(rows: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return a row per scenario and algorithm, with each metric averaged over the seeds."""
    groups: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for row in rows:
        groups.setdefault((row["scenario"], row["entrant"]), []).append(row)
    return [_average_rows(group) for group in groups.values()]


def _average_rows(group: list[dict[str, Any]]) -> dict[str, Any]:
    def compute_mean(values: Iterator[float | None]) -> float | None:
        return (
            float(np.mean(defined_values))
            if (defined_values := [value for value in values if value is not None])
            else None
        )

    windows = zip(*(row["over_time"] for row in group if "over_time" in row), strict=False)
    return {
        **{name: group[0][name] for name in ("scenario", "entrant", "reference")},
        **{name: compute_mean(row.get(name) for row in group) for name in METRIC_NAMES},
        "reclustered": any(row.get("reclustered") for row in group),
        "over_time": [
            {"at": seed_windows[0]["at"], "ari": compute_mean(window["ari"] for window in seed_windows)}
            for seed_windows in windows
        ],
        "error": next((row["error"] for row in group if "error" in row), None),
    }
