"""The option table, which the command line, `Pipeline`, configuration files and scenarios all read.

Each option is a field of `ModelConfig`, `RunOptions` or `ReadOptions`. Its `OptionSpec` says how it is
parsed and where it applies. `Settings` holds the three groups of one run.
"""

import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from difflib import get_close_matches
from typing import Any, Literal, NamedTuple, Self

from stream_cluster.errors import SettingsError
from stream_cluster.option_values import (
    CountOrDuration,
    KRange,
    make_choice_parser,
    parse_bool,
    parse_byte_budget,
    parse_column_types,
    parse_count_or_duration,
    parse_delimiter,
    parse_encoding,
    parse_k_range,
    parse_label_columns,
    parse_names,
    parse_non_negative_int,
    parse_patterns,
    parse_positive_float,
    parse_positive_int,
    parse_regex,
    parse_sample_size,
    parse_timezone,
)

ALL_KINDS = ("table", "logs", "docs")
NO_RECLUSTER = "none"
"""The value of `--recluster` that selects the online model's own partition."""
MODEL_COMMANDS = ("run", "serve", "record", "replay", "compare")
READING_COMMANDS = ("run", "serve", "record", "label")
LEARNING_COMMANDS = ("run", "serve", "replay")

type ResumePolicy = Literal["fixed", "remembered", "per_run"]
"""On resume, a `fixed` option keeps its saved value, a `remembered` one keeps it unless it is given again,
and a `per_run` one has only the value that is given."""


class OptionSpec(NamedTuple):
    """One row of the option table."""

    parse: Callable[[Any], Any]
    metavar: str
    """Empty for a flag that takes no value."""
    help: str
    commands: tuple[str, ...] = MODEL_COMMANDS
    kinds: tuple[str, ...] = ALL_KINDS
    resume: ResumePolicy = "fixed"


def define_option(
    parse: Callable[[Any], Any], metavar: str, help: str, default: Any = None, **scope: Any
) -> Any:
    """Return a dataclass field for an option. `scope` sets `commands`, `kinds` and `resume`."""
    return field(default=default, metadata={"spec": OptionSpec(parse, metavar, help, **scope)})


def define_choice_option(choices: str, help: str, default: str | None = None, **scope: Any) -> Any:
    return define_option(make_choice_parser(*choices.split("|")), choices, help, default, **scope)


def get_option_specs(*option_classes: Any) -> dict[str, OptionSpec]:
    return {option.name: option.metadata["spec"] for cls in option_classes for option in fields(cls)}


_INPUT_FORMAT = {"commands": READING_COMMANDS, "resume": "remembered"}
_LEARNING_OUTPUT = {"commands": LEARNING_COMMANDS, "resume": "per_run"}
_LABELING_OUTPUT = {"commands": (*LEARNING_COMMANDS, "label"), "resume": "per_run"}
_SCALING_OUT = {"commands": ("run", "serve"), "resume": "per_run"}
_SINGLE_MODEL_COMMANDS = ("run", "serve", "record", "replay")  # `compare` varies the algorithm and the seed


@dataclass(frozen=True)
class ModelConfig:
    """The options that the engine and the layers below it read. They are stored with the model."""

    # What to cluster
    kind: str | None = define_choice_option("|".join(ALL_KINDS), "The kind of data. Detected by default.")
    columns: tuple[str, ...] = define_option(
        parse_names, "A,B", "Cluster only these columns.", (), kinds=("table", "docs")
    )
    ignore: tuple[str, ...] = define_option(parse_names, "A,B", "Exclude these columns.", ())
    types: tuple[str, ...] = define_option(
        parse_column_types,
        "COL=TYPE,...",
        "Declare columns: number, category or ignore.",
        (),
        kinds=("table",),
    )
    text: str | None = define_option(
        str, "COL", "The text column: documents, unless --as logs.", kinds=("logs", "docs")
    )
    embed: str | None = define_option(
        os.fspath, "MODEL", "Embed documents with an ONNX model: a hub name or a directory.", kinds=("docs",)
    )

    # Columns with a role, which are never features
    id: str | None = define_option(
        str, "COL", "A key, copied to the labels.", commands=(*MODEL_COMMANDS, "label")
    )
    time: str | None = define_option(str, "COL", "The event time.")
    date_order: str | None = define_choice_option(
        "dmy|mdy", "Day or month first, for dates such as 01/02/2024.", None, **_INPUT_FORMAT
    )
    truth: str | None = define_option(str, "COL", "True labels to score against.")
    known: str | None = define_option(str, "COL", "Partial labels that constrain and name the clusters.")
    weight: str | None = define_option(str, "COL", "How many records each one represents.")
    service: str | None = define_option(str, "FIELD", "Who wrote a record. By default its program or file.")

    # Logs
    masks: tuple[str, ...] = define_option(
        parse_patterns, "REGEX", "Logs: what this matches is always a value.", (), kinds=("logs",)
    )
    protected: tuple[str, ...] = define_option(
        parse_names, "A,B", "Logs: these words never become a wildcard.", (), kinds=("logs",)
    )
    timezone: str | None = define_option(
        parse_timezone, "ZONE", "Logs: the zone of times that name none. UTC by default.", kinds=("logs",)
    )

    # The online model
    algorithm: str | None = define_option(
        str,
        "kmeans|forel|agglomerative|cobweb",
        "The online model. The default depends on the kind.",
        commands=_SINGLE_MODEL_COMMANDS,
    )
    metric: str = define_choice_option("euclidean|manhattan|cosine", "The distance.", "euclidean")
    scale: str = define_choice_option(
        "auto|none|standard|robust", "How numeric columns are scaled.", "auto", kinds=("table",)
    )
    radius: float | None = define_option(parse_positive_float, "R", "FOREL's radius. Estimated by default.")
    linkage: str = define_choice_option(
        "single|complete|average|centroid|ward|flexible", "The linkage.", "ward"
    )
    budget: int | None = define_option(parse_positive_int, "N", "The maximum number of micro-clusters.")
    half_life: CountOrDuration | None = define_option(
        parse_count_or_duration, "5000|2h", "Decay, in records or event time. None by default."
    )
    seed: int = define_option(
        parse_non_negative_int, "N", "The seed of every random choice.", 0, commands=_SINGLE_MODEL_COMMANDS
    )

    # Snapshots
    k: KRange | None = define_option(parse_k_range, "N|MIN..MAX", "The number of clusters. Found by default.")
    granularity: str = define_choice_option(
        "coarse|auto|fine", "The layer that is reported and labelled.", "auto", kinds=("table", "docs")
    )
    no_noise: bool = define_option(parse_bool, "", "Give every record its nearest cluster.", False)
    recluster: str = define_option(str, "auto|none|NAME", "The snapshot's batch algorithm.", "auto")
    svd: int | None = define_option(
        parse_positive_int, "N", "Reduce to N dimensions before a snapshot clusters."
    )
    sample: float = define_option(parse_sample_size, "N|all", "How many records snapshots keep.", 10_000)
    snapshot_every: CountOrDuration | None = define_option(
        parse_count_or_duration, "100000|30s", "Records or time between snapshots.", resume="per_run"
    )
    on_arrival: bool = define_option(
        parse_bool, "", "Label each record as it arrives, before it is learned.", False, **_LEARNING_OUTPUT
    )

    # Queries
    label_columns: tuple[str, ...] = define_option(
        parse_label_columns,
        "A,B",
        "More label columns: source, service, time, level, name, template, values, text.",
        (),
        **_LABELING_OUTPUT,
    )
    keep_records: int = define_option(
        parse_byte_budget,
        "SIZE",
        "The budget of retained records: 64MB by default, 0 for none.",
        64 * 10**6,
        commands=LEARNING_COMMANDS,
        resume="remembered",
    )

    @classmethod
    def from_options(cls, **options: Any) -> Self:
        """Parse options that are given as text or as Python values. None selects the default."""
        return cls(**parse_options(cls, options))

    @property
    def uses_model_partition(self) -> bool:
        """Whether snapshots report the online model's own clusters instead of reclustering."""
        return self.recluster == NO_RECLUSTER

    @property
    def declared_types(self) -> dict[str, str]:
        """The value of `types`, by column name."""
        return {name: column_type for name, _, column_type in (item.rpartition("=") for item in self.types)}

    @property
    def role_columns(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.id, self.time, self.truth, self.known, self.weight, self.service)))

    @property
    def named_columns(self) -> tuple[str, ...]:
        """The names that must be columns. `service` may instead be a field within a line of text."""
        names = (self.id, self.time, self.truth, self.known, self.weight, self.text)
        return (*self.columns, *self.ignore, *self.declared_types, *filter(None, names))


@dataclass(frozen=True)
class RunOptions:
    """The outputs, the state directory and the workers of one run. They are never stored."""

    labels: str | None = define_option(
        os.fspath, "FILE", "Write each record's cluster: .parquet, .csv or .jsonl.", **_LABELING_OUTPUT
    )
    events: str | None = define_option(
        os.fspath, "FILE", "Write the events: a file, - or kafka://host:port/topic.", **_LEARNING_OUTPUT
    )
    rejects: str | None = define_option(
        os.fspath, "FILE", "Write rejected records here. By default a path is chosen.", **_LABELING_OUTPUT
    )
    report: str | None = define_option(
        os.fspath, "FILE.html", "Write a one-file report.", commands=("run", "replay"), resume="per_run"
    )
    state: str | None = define_option(
        os.fspath, "DIR", "Save here, and resume if it exists.", **_LEARNING_OUTPUT
    )
    checkpoint_every: CountOrDuration | None = define_option(
        parse_count_or_duration, "100000|10s", "Records or time between checkpoints.", **_LEARNING_OUTPUT
    )
    workers: int | None = define_option(
        parse_positive_int, "N", "Start a local Dask cluster of N workers.", **_SCALING_OUT
    )
    scheduler: str | None = define_option(str, "URL", "Join this Dask scheduler.", **_SCALING_OUT)


@dataclass(frozen=True)
class ReadOptions:
    """How sources are decoded. `runtime/sources.py` converts these to the connectors' options."""

    encoding: str | None = define_option(
        parse_encoding, "NAME", "The encoding of text files. Detected by default.", **_INPUT_FORMAT
    )
    delimiter: str | None = define_option(
        parse_delimiter, "C|tab|space", "Between a table's cells. Detected by default.", **_INPUT_FORMAT
    )
    decimal: str | None = define_choice_option(
        "point|comma", "The decimal mark, for numbers such as 1,234.", None, **_INPUT_FORMAT
    )
    header: str | None = define_choice_option(
        "yes|no", "Whether a table has a header line. Detected by default.", None, **_INPUT_FORMAT
    )
    record_start: str | None = define_option(
        parse_regex, "REGEX", "Logs: matches the start of each record's first line.", **_INPUT_FORMAT
    )
    kafka_config: str | None = define_option(
        os.fspath,
        "FILE",
        "Kafka client settings, such as TLS and SASL.",
        commands=(*READING_COMMANDS, "replay"),
        resume="per_run",
    )
    offset_reset: str | None = define_choice_option(
        "earliest|latest",
        "Where to resume if saved Kafka offsets have expired.",
        commands=("run", "serve", "record"),
        resume="per_run",
    )

    def get_remembered_values(self) -> dict[str, Any]:
        """Return the values that a state directory stores."""
        return {
            name: value
            for name, value in vars(self).items()
            if value is not None and OPTION_SPECS[name].resume != "per_run"
        }


OPTION_CLASSES = (ModelConfig, RunOptions, ReadOptions)
OPTION_SPECS = get_option_specs(*OPTION_CLASSES)


@dataclass(frozen=True)
class Settings:
    """All options of one run."""

    model: ModelConfig = ModelConfig()
    run: RunOptions = RunOptions()
    read: ReadOptions = ReadOptions()
    explicit_options: frozenset[str] = frozenset()
    """The names of the options that the user gave, even with their default value."""

    @classmethod
    def from_options(cls, **options: Any) -> Self:
        """Parse options that are given as text or as Python values. None selects the default."""
        values = _parse_values(OPTION_SPECS, options)
        model, run, read = (
            {option.name: values[option.name] for option in fields(group) if option.name in values}
            for group in OPTION_CLASSES
        )
        return cls(ModelConfig(**model), RunOptions(**run), ReadOptions(**read), frozenset(values))

    def check_compatible(self, saved_config: ModelConfig) -> None:
        """Raise `SettingsError` if an explicit option differs from its `fixed` value in a saved state."""
        for name in get_option_specs(ModelConfig):
            saved_value = getattr(saved_config, name)
            value = getattr(self.model, name)
            if (
                name in self.explicit_options
                and OPTION_SPECS[name].resume == "fixed"
                and saved_value != value
            ):
                origin = (
                    f"without {get_flag_name(name)}"
                    if saved_value in (None, ())
                    else f"with {_format_option(name, saved_value)}"
                )
                raise SettingsError(
                    f"{_format_option(name, value)} contradicts the state in {self.run.state}, "
                    f"which was made {origin}: omit it, or use another directory"
                )

    def merge_saved_values(self, saved_config: ModelConfig, saved_read_options: Mapping[str, Any]) -> Self:
        """Return these settings with the saved value of each option that is neither given nor `per_run`."""

        def merge_group[Group: (ModelConfig, ReadOptions)](group: Group, saved: Mapping[str, Any]) -> Group:
            inherited = {
                name: saved[name]
                for name, spec in get_option_specs(group).items()
                if name in saved and name not in self.explicit_options and spec.resume != "per_run"
            }
            return replace(group, **inherited)

        return replace(
            self,
            model=merge_group(self.model, vars(saved_config)),
            read=merge_group(self.read, saved_read_options),
        )


def parse_options(option_class: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parsed values for a dataclass of `define_option` fields. None values are omitted."""
    return _parse_values(get_option_specs(option_class), options)


def _parse_values(specs: Mapping[str, OptionSpec], options: Mapping[str, Any]) -> dict[str, Any]:
    values = {}
    for name, value in options.items():
        if name not in specs:
            raise SettingsError(f"unknown option {name!r}{format_suggestion(name, specs)}")
        try:
            if value is not None:
                values[name] = specs[name].parse(value)
        except (ValueError, TypeError) as error:
            raise SettingsError(f"{get_flag_name(name)} {value!r}: {error}") from None
    return values


def to_toml_value(value: object) -> Any:
    """Return an option's value as a user would write it in TOML."""
    match value:
        case KRange(low, high):
            return low if low == high else f"{low}..{high}"
        case CountOrDuration(amount, is_duration):
            return f"{amount:.15g}s" if is_duration else int(amount)
        case tuple():
            return list(value)
    return "all" if value == math.inf else value


def _format_option(name: str, value: object) -> str:
    toml_value = to_toml_value(value)
    return f"{get_flag_name(name)} {','.join(toml_value) if isinstance(toml_value, list) else toml_value}"


def get_flag_name(name: str) -> str:
    return {"kind": "--as", "k": "-k"}.get(name, "--" + name.replace("_", "-"))


def replace_flags_with_keywords(message: str) -> str:
    """Return `message` with `half_life` for `--half-life`, and so on, outside quotes and paths."""
    keywords = {get_flag_name(name): name for name in OPTION_SPECS}
    quoted_or_flag = r"""(?<!\w)(['"]).*?\1|(?<![^\s(])--?[a-z][a-z-]*(?![\w/-]|\.\w)"""
    return re.sub(quoted_or_flag, lambda match: keywords.get(match[0], match[0]), message)


def format_suggestion(name: str, valid_names: Iterable[str]) -> str:
    matches = get_close_matches(name, list(valid_names), n=1)
    return f"; did you mean {matches[0]!r}?" if matches else ""
