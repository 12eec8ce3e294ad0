"""Migrate the state tree of format 1 to the current format, before any stored class is instantiated.

Format 1 named each class by its module path and stored named tuples by position. The migration has two
stages:

1. `format_1.json` gives each of those classes its tag, and each of its fields, in their order, the current
   name (null for a field that is dropped). Its optional "added" holds the JSON value of each new field.
2. A function that is decorated with `@upgrades(tag)` makes any other change to the objects with that tag.
   It runs after those of the objects in their fields.
"""

import copy
import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from stream_cluster.core import schema
from stream_cluster.core.state_tree import RawObject, TreeDecoder, TreeEncoder
from stream_cluster.errors import InputError

type Upgrade = Callable[[RawObject], None]

_UPGRADES: dict[str, list[Upgrade]] = {}


def upgrades(*tags: str) -> Callable[[Upgrade], Upgrade]:
    def register_upgrade(upgrade: Upgrade) -> Upgrade:
        for tag in tags:
            _UPGRADES.setdefault(tag, []).append(upgrade)
        return upgrade

    return register_upgrade


@cache
def read_format_1_classes() -> dict[str, dict[str, Any]]:
    return dict(json.loads(Path(__file__).with_name("format_1.json").read_bytes()))


def migrate_format_1(tree: Any, arrays: list[Any]) -> tuple[Any, list[Any]]:
    """Return the tree and the arrays that the current format has for the same state."""
    encoder = TreeEncoder()
    decoder = _Format1Decoder(arrays)
    state = decoder.decode_node(tree)
    _move_read_options(state, decoder.objects)
    return encoder.encode_value(state), encoder.arrays


def _move_read_options(state: Any, objects: list[RawObject]) -> None:
    """Format 1 had the read options in every copy of the settings. The engine's go to the runner state."""
    names = ("encoding", "delimiter", "decimal", "header")
    match state:
        case (RawObject(tag="engine") as engine, RawObject(tag="state.runner_state") as runner_state):
            values = engine.fields["config"].fields
            runner_state.fields["read_options"] = {name: values[name] for name in names if values[name]}
    for raw in objects:
        if raw.tag == "model_config":
            raw.fields = {name: value for name, value in raw.fields.items() if name not in names}


class _Format1Decoder(TreeDecoder):
    """Decodes each object to a `RawObject` that has the current tag and fields."""

    def decode_node(self, node: Any) -> Any:
        match node:
            case ["mapping", class_name, items]:
                return super().decode_node(["mapping", _find_format_1_class(class_name)["tag"], items])
            case ["record", class_name, items]:
                entry = _find_format_1_class(class_name)
                values = dict(zip(entry["fields"], self.decode_node(items), strict=True))
                return _upgrade_object(RawObject(entry["tag"], {}), entry, values)
            case ["object", class_name, fields]:
                entry = _find_format_1_class(class_name)
                raw = RawObject(
                    entry["tag"], {}, None if class_name in read_format_1_classes() else class_name
                )
                self.objects.append(raw)
                values = {name: self.decode_node(item) for name, item in fields.items()}
                return _upgrade_object(raw, entry, values)
        return super().decode_node(node)


def _find_format_1_class(class_name: str) -> dict[str, Any]:
    """Return the entry of a class, or for a user's model that of its nearest base class."""
    classes = read_format_1_classes()
    if class_name in classes:
        return classes[class_name]
    if class_name.startswith("stream_cluster."):
        raise InputError(f"the saved state holds an object of the unknown class {class_name!r}")
    tag = schema.find_base_tag(schema.import_user_class(class_name))
    return next(entry for entry in classes.values() if entry["tag"] == tag)


def _upgrade_object(raw: RawObject, entry: dict[str, Any], values: dict[str, Any]) -> RawObject:
    raw.fields = copy.deepcopy(entry.get("added", {})) | {
        new_name: value for name, value in values.items() if (new_name := entry["fields"].get(name, name))
    }
    for upgrade in _UPGRADES.get(raw.tag, ()):
        upgrade(raw)
    return raw


@upgrades("partition")
def _upgrade_partition(raw: RawObject) -> None:
    if raw.fields.pop("has_model_ids"):
        raw.tag = "model_id_partition"


@upgrades("model_config")
def _convert_label_columns(raw: RawObject) -> None:
    raw.fields["label_columns"] = tuple(raw.fields["label_columns"])


@upgrades("engine")
def _disable_option_checks(raw: RawObject) -> None:
    """Refusing a saved option when the learner is created would make the buffered records unreachable."""
    raw.fields["checks_options"] = False


@upgrades("engine")
def _add_provisional_window(raw: RawObject) -> None:
    """Format 1 did not retain the records that it had learned, so the kind of its learner is final."""
    batches = raw.fields["buffered_batches"]
    window_fields = {
        "first_row": 0,
        "learned_batches": [],
        "record_count": sum(len(batch.fields["records"]) for batch in batches),
        "byte_count": 0,
        "detection_record_count": 0,
        "review_at_record": 1000,
    }
    is_final = raw.fields["learner"] is not None
    raw.fields["provisional_window"] = (
        None if is_final else RawObject("engine.provisional_window", window_fields)
    )
    raw.fields["inherited_events"] = []


@upgrades("engine.learner")
def _add_learner_kind(raw: RawObject) -> None:
    """Format 1 implied the kind by the classes of the model and the encoder."""
    kind_by_model = {"logs.model": "logs.template_kind", "documents.model": "documents.leaf_kind"}
    kind_by_encoder = {
        "table.encoder": "table.kind",
        "logs.encoder": "logs.dense_kind",
        "documents.encoder": "documents.dense_term_kind",
        "documents.embedding_encoder": "documents.embedding_kind",
    }
    tag = kind_by_model.get(raw.fields["model"].tag) or kind_by_encoder[raw.fields["encoder"].tag]
    raw.fields["kind"] = RawObject(tag, {})


@upgrades("engine.learner")
def _mark_outdated_templates(raw: RawObject) -> None:
    """Log signatures have changed, so the model recomputes its templates when it is first used."""
    if raw.fields["model"].tag == "logs.model":
        raw.fields["model"].fields["_upgrade_encoder"] = raw.fields["encoder"]


@upgrades("logs.header_columns")
def _add_header_columns(raw: RawObject) -> None:
    raw.fields |= {"category_keys": (), "w3c_fields": ()}


@upgrades("online.agglomerative", "online.forel", "online.kmeans")
def _add_micro_cluster_role(raw: RawObject) -> None:
    """`standalone` stands for every role with a partition: the other stored fields hold the differences."""
    is_summary = not raw.fields["_step_parameters"].fields["has_model_partition"]
    raw.fields["role"] = "summary" if is_summary else "standalone"
    if raw.tag == "online.kmeans":
        raw.fields["budget"] = raw.fields["_capacity"] - 1 if is_summary else None


@upgrades("online.cobweb")
def _add_cobweb_role(raw: RawObject) -> None:
    role = "on_arrival" if raw.fields.pop("_is_labeling_on_arrival") else "partition"
    role = role if raw.fields.pop("_has_model_partition") else "summary"
    raw.fields["role"] = role if raw.fields.pop("_is_pipeline_encoded") else "standalone"


@upgrades("model_config")
def _add_column_types(raw: RawObject) -> None:
    """JSON has no tuple, so `format_1.json` cannot give this default."""
    raw.fields["types"] = ()
