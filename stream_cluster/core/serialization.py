"""Serialize state as plain arrays and JSON in a NumPy archive. A file holds no pickle and no code."""

import io
import json
from typing import Any
from zipfile import BadZipFile

import numpy as np

from stream_cluster.core.schema import stored
from stream_cluster.core.state_tree import TreeDecoder, TreeEncoder
from stream_cluster.errors import InputError
from stream_cluster.option_values import CountOrDuration, KRange
from stream_cluster.settings import ModelConfig

FORMAT_VERSION = 2

stored("k_range")(KRange)
stored("count_or_duration")(CountOrDuration)
stored("model_config")(ModelConfig)


def dump(state: object) -> bytes:
    encoder = TreeEncoder()
    document = json.dumps({"version": FORMAT_VERSION, "state": encoder.encode_value(state)})
    file = io.BytesIO()
    np.savez(file, np.frombuffer(document.encode(), np.uint8), *encoder.arrays, allow_pickle=False)
    return file.getvalue()


def load(content: bytes) -> Any:
    """Return the state that `content` holds, migrated if it has an earlier format."""
    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as file:
            text, *arrays = (file[f"arr_{index}"] for index in range(len(file.files)))
        document = json.loads(text.tobytes())
        version = int(document["version"])
        tree = document["state"]
    except (BadZipFile, EOFError, KeyError, OSError, TypeError, ValueError) as error:
        raise InputError("the saved state is corrupt, or was not written by stream-cluster") from error
    if version > FORMAT_VERSION:
        raise InputError(f"the saved state has format {version}, which needs a newer release")
    if version == 1:
        from stream_cluster.core.migrations import migrate_format_1

        tree, arrays = migrate_format_1(tree, arrays)
    return TreeDecoder(arrays).decode_node(tree)
