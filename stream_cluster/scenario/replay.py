"""Run a scenario as a source with its own clock, score the labels and check the expectations."""

from collections.abc import Generator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from stream_cluster.core.arrays import Ints
from stream_cluster.engine.engine import Engine
from stream_cluster.engine.schedule import Schedule
from stream_cluster.errors import InputError
from stream_cluster.runtime.listener import ListenerGroup, RunListener
from stream_cluster.runtime.startup import open_runner
from stream_cluster.scenario.replay_clock import ReplayClock
from stream_cluster.scenario.scenario_file import COMMAND_LINE_ONLY_SETTINGS, Scenario
from stream_cluster.scenario.scores import MIN_WINDOW_RECORDS, WINDOW_COUNT, compute_arrival_scores
from stream_cluster.scenario.shapes import TRUTH_COLUMN
from stream_cluster.scenario.source import ScenarioSource
from stream_cluster.settings import ModelConfig, Settings
from stream_cluster.snapshot.result import Snapshot
from stream_cluster.state.overrides import ClusterOverrides
from stream_cluster.state.view import StateView
from stream_cluster.tabular.columns import encode_classes
from stream_connectors import Batch


class Replay:
    """`options` are those of `run`, and take precedence over the scenario's settings."""

    def __init__(self, scenario: Scenario, options: Mapping[str, Any], speed: float | None = None) -> None:
        self.scenario = scenario
        self.speed = speed
        self.source = ScenarioSource(scenario)
        explicit_options = {name: value for name, value in options.items() if value is not None}
        if scenario.embedding_model and "embed" not in explicit_options:
            raise InputError(
                f"{scenario.path}: a scenario cannot load a model: give --embed on the command line "
                f"(it names {scenario.embedding_model!r})"
            )
        merged_options = (
            ({} if scenario.generator is None else {"truth": TRUTH_COLUMN})
            | scenario.settings
            | explicit_options
        )
        is_from_daemon = scenario.origin == "daemon"
        self.has_recorded_actions = is_from_daemon and "snapshot_every" not in explicit_options
        self.is_exact = is_from_daemon and explicit_options.keys() <= {
            *COMMAND_LINE_ONLY_SETTINGS,
            "on_arrival",
        }
        """Whether to continue from the daemon's saved engine where the recording has a gap."""
        if (
            merged_options.get("truth") and not is_from_daemon
        ):  # labels on arrival come from the last snapshot
            merged_options.setdefault(
                "snapshot_every", max(self.source.record_count // WINDOW_COUNT, MIN_WINDOW_RECORDS)
            )
        if is_from_daemon and "labels" in explicit_options:
            merged_options["on_arrival"] = True
        self.settings = Settings.from_options(**merged_options)
        self.scorer = ArrivalScorer()
        self.engine: Engine
        """The engine at the end of `play_scenario`."""

    def play_scenario(self, *listeners: RunListener) -> Generator[Snapshot]:
        """Yield the snapshots. The last has `scores`, `expectations` and `passed` among its details."""
        listener = ListenerGroup(self.scorer, *listeners)
        with open_runner([self.source], self.settings, listener, create_clock=self._create_clock) as runner:
            yield from runner.run_to_completion()
            view = runner.view
            self.engine = runner.engine
        assert view.snapshot
        snapshot = replace(
            view.snapshot, details=view.snapshot.details | {"scores": self.scorer.compute_scores()}
        )
        checks = list(self.scenario.expectations.check_result(snapshot.to_dict()))
        outcome = {"expectations": checks, "passed": all(check.met for check in checks)}
        snapshot = replace(snapshot, details=snapshot.details | outcome)
        if report_path := self.settings.run.report:
            from stream_cluster.report.page import write_report

            write_report(
                StateView(snapshot, view.history, ClusterOverrides(), view.index),
                [self.scenario.path],
                report_path,
            )
        yield snapshot

    def _create_clock(self, settings: Settings, engine: Engine) -> ReplayClock:
        config = settings.model

        def start_scoring(engine: Engine) -> None:
            check_recorded_engine(engine, config)
            # Scores need labels on arrival. `reconfigure` would also change the snapshot schedule.
            engine.config = replace(config, on_arrival=config.on_arrival or bool(config.truth))
            self.scorer.reset_scores(config.truth, engine.buffered_batches)

        if self.has_recorded_actions and not engine.records_read:
            engine.schedule = Schedule(ModelConfig.from_options(**self.scenario.settings))
        start_scoring(engine)
        on_restore = start_scoring if self.is_exact else None
        return ReplayClock(
            settings, engine.records_read, self.source, self.speed, self.has_recorded_actions, on_restore
        )


def check_recorded_engine(engine: Engine, config: ModelConfig) -> None:
    """Refuse a saved engine that would load an embedding model other than that of the command line."""
    learner = engine.learner
    for owner in (learner, learner.encoder, learner.initial_encoder) if learner else ():
        if owner.config.embed not in (None, config.embed):
            raise InputError(f"the recording needs --embed {owner.config.embed!r} on the command line")


class ArrivalScorer(RunListener):
    """Collects the true classes and the labels on arrival."""

    def __init__(self) -> None:
        self.truth_column: str | None = None
        self.is_keeping_all_labels = False
        """Whether to collect labels even without a truth column."""
        self.truth_chunks: list[Ints] = []
        self.label_chunks: list[Ints] = []
        self.class_indices: dict[str, int] = {}

    def reset_scores(self, truth_column: str | None, buffered_batches: list[Batch]) -> None:
        """Start again, with the batches that the engine has read and not yet labeled."""
        self.truth_column = truth_column
        self.truth_chunks.clear()
        self.label_chunks.clear()
        for batch in buffered_batches:
            self.on_batch(batch)

    def on_batch(self, batch: Batch) -> None:
        if self.truth_column:
            codes, names = encode_classes(batch.records, self.truth_column)
            indices = [self.class_indices.setdefault(name, len(self.class_indices)) for name in names]
            self.truth_chunks.append(np.array([*indices, -1])[codes])

    def on_arrival_labels(self, labels: pa.RecordBatch) -> None:
        if self.truth_column or self.is_keeping_all_labels:
            self.label_chunks.append(labels["cluster"].fill_null(-1).to_numpy())

    def compute_scores(self) -> dict[str, Any]:
        if not (self.truth_chunks and self.label_chunks):
            return {}
        truth = np.concatenate(self.truth_chunks)
        return compute_arrival_scores(truth, np.concatenate(self.label_chunks)[-len(truth) :])
