"""Load and save scenario files: a stream, its settings and the expected results."""

import tomllib
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, NamedTuple

import tomli_w

from stream_cluster.errors import InputError
from stream_cluster.scenario.expectations import Expectations
from stream_cluster.settings import (
    OPTION_SPECS,
    ModelConfig,
    format_suggestion,
    parse_options,
    to_toml_value,
)
from stream_connectors.atomic import write_atomically

FORMAT_VERSION = 1
MAX_FILE_BYTES = 1 << 20
"""Avoids parsing a large data file that was passed by mistake."""
SCENARIO_SETTINGS = frozenset(
    (
        *("kind", "columns", "ignore", "text", "types", "id", "time", "date_order", "timezone", "service"),
        *("truth", "known", "weight", "masks", "protected", "algorithm", "metric", "scale", "radius"),
        *("linkage", "budget", "half_life", "seed", "k", "granularity", "no_noise", "recluster", "svd"),
        *("sample", "keep_records", "snapshot_every", "on_arrival"),
    )
)
"""A scenario is untrusted input, so it can set no option that names a path, a host or code."""
COMMAND_LINE_ONLY_SETTINGS = frozenset(OPTION_SPECS.keys() - SCENARIO_SETTINGS)

_TOP_LEVEL_KEYS = ("version", "title", "generator", "recording", "settings", "expect")

RecordingOrigin = Literal["finite", "followed", "daemon"]


class RecordingPart(NamedTuple):
    file: str
    bytes: int
    sha256: str
    """Hash of the first `bytes` bytes. Trailing data from a crash is ignored."""
    records: int


@dataclass(frozen=True)
class Scenario:
    path: Path
    title: str = ""
    generator: dict[str, Any] | None = None
    origin: RecordingOrigin | None = None
    parts: list[RecordingPart] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    expectations: Expectations = field(default_factory=Expectations)
    embedding_model: str | None = None
    """The model of the recorded run. It is never loaded: the command line must name one."""


def load_scenario(path: str | Path) -> Scenario:
    path = Path(path)
    try:
        if path.suffix.lower() != ".toml" and not _is_toml(path):
            raise ValueError(f"not a scenario; make one with: stream-cluster record {path} -o FILE.toml")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"too large for a scenario file: the limit is {MAX_FILE_BYTES:,} bytes")
        return _parse_scenario(path, tomllib.loads(path.read_text("utf-8-sig")))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path}: {str(error).split('() ')[-1]}") from None


def _is_toml(path: Path) -> bool:
    try:
        is_small_file = path.stat().st_size <= MAX_FILE_BYTES and not path.is_dir()
        return is_small_file and bool(tomllib.loads(path.read_text("utf-8-sig")))
    except ValueError:
        return False


def save_recording(
    path: Path, origin: RecordingOrigin, parts: list[RecordingPart], settings: ModelConfig
) -> None:
    """Write `[recording]` and `[settings]`, preserving other keys such as `title` and `[expect]`."""
    document: dict[str, Any] = {"version": FORMAT_VERSION}
    document |= tomllib.loads(path.read_text("utf-8-sig")) if path.exists() else {}
    document["recording"] = {"origin": origin, "parts": [part._asdict() for part in parts]}
    document["settings"] = {
        option.name: to_toml_value(value)
        for option in fields(settings)
        if option.name in (*SCENARIO_SETTINGS, "embed")
        and (value := getattr(settings, option.name)) != option.default
    }
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(tomli_w.dumps(document), "utf-8")


def _parse_scenario(path: Path, document: dict[str, Any]) -> Scenario:
    if document.get("version") != FORMAT_VERSION:
        raise ValueError(f"this release reads scenarios with `version = {FORMAT_VERSION}`")
    for key in document.keys() - _TOP_LEVEL_KEYS:
        raise ValueError(f"unknown key {key!r}{format_suggestion(key, _TOP_LEVEL_KEYS)}")
    if ("generator" in document) == ("recording" in document):
        raise ValueError("a scenario has either a [generator] or a [recording]")
    raw_settings = document.get("settings", {})
    settings = {{"as": "kind"}.get(key, key).replace("-", "_"): value for key, value in raw_settings.items()}
    for name in ("kafka_config", "offset_reset"):  # release 0.1.0 wrote these into recordings
        settings.pop(name, None)
    embedding_model = settings.pop("embed", None)
    for name in settings:
        if name in COMMAND_LINE_ONLY_SETTINGS or (name == "algorithm" and ":" in str(settings[name])):
            raise ValueError(f"this {name} cannot be set in a scenario: give it on the command line")
    parse_options(ModelConfig, settings)
    recording = document.get("recording", {})
    parts = [RecordingPart(**part) for part in recording.get("parts", [])]
    if any(Path(part.file).name != part.file for part in parts):
        raise ValueError("recording.parts must name files in the scenario's directory")
    generator = dict(document["generator"]) if "generator" in document else None
    expectations = Expectations.from_table(document.get("expect", {}))
    return Scenario(
        path,
        str(document.get("title", "")),
        generator,
        recording.get("origin"),
        parts,
        settings,
        expectations,
        embedding_model,
    )
