"""The Sentence Transformers configuration of an `--embed` model: prompt, pooling and dense layers."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from stream_cluster.core.arrays import Float32s, Ints
from stream_cluster.kinds.documents.model_files import ModelFiles

MAX_TOKENS = 256
PROMPT_NAMES = ("clustering", "document", "passage")
"""Tried in this order if the model names no default prompt."""

_POOLING_FUNCTIONS: dict[str, Callable[[Float32s, Ints], Any]] = {
    "cls": lambda states, positions: states[0],
    "max": lambda states, positions: states.max(axis=0),
    "mean": lambda states, positions: states.mean(axis=0),
    "mean_sqrt_len_tokens": lambda states, positions: states.sum(axis=0) / len(states) ** 0.5,
    "weightedmean": lambda states, positions: np.average(states, axis=0, weights=positions + 1),
    "lasttoken": lambda states, positions: states[-1],
}
_MODE_BY_FLAG = dict(
    zip(
        (
            "cls_token",
            "max_tokens",
            "mean_tokens",
            "mean_sqrt_len_tokens",
            "weightedmean_tokens",
            "lasttoken",
        ),
        _POOLING_FUNCTIONS,
        strict=True,
    )
)
"""Older configurations have a `pooling_mode_` flag for each mode, and concatenate them in this order."""
_ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "Identity": lambda vector: vector,
    "Tanh": np.tanh,
    "ReLU": lambda vector: np.maximum(vector, 0),
}


class InputConfig(NamedTuple):
    prompt: str
    max_tokens: int
    is_lower_case: bool

    @classmethod
    def from_files(cls, files: ModelFiles) -> InputConfig:
        config = files.read_json("config_sentence_transformers.json")
        prompts = config.get("prompts") or {}
        if default_name := config.get("default_prompt_name"):
            prompt = prompts[default_name]
        else:
            prompts = {name.lower(): text for name, text in prompts.items()}
            prompt = next((prompts[name] for name in PROMPT_NAMES if prompts.get(name)), "")
        transformer = files.read_json("sentence_bert_config.json")
        max_tokens = transformer.get("max_seq_length") or files.read_json("tokenizer_config.json").get(
            "model_max_length"
        )
        return cls(
            prompt, int(min(max_tokens or MAX_TOKENS, MAX_TOKENS)), bool(transformer.get("do_lower_case"))
        )


class PoolingConfig(NamedTuple):
    """The modules that turn token vectors into one vector, for a graph that does not contain them."""

    modes: tuple[str, ...]
    includes_prompt: bool
    layers: tuple[Callable[[Any], Any], ...]

    @classmethod
    def from_files(cls, files: ModelFiles) -> PoolingConfig:
        modules = files.read_json("modules.json")
        config = {} if modules else files.read_json("1_Pooling/config.json")
        layers = []
        for module in modules:
            match module["type"].rpartition(".")[2]:
                case "Pooling":
                    config = json.loads(files.require_file(f"{module['path']}/config.json").read_bytes())
                case "Dense":
                    layers.append(_load_dense_layer(files, module["path"]))
                case "Normalize":
                    layers.append(lambda vector: vector / np.linalg.norm(vector))
                case name if name != "Transformer":
                    raise ValueError(f"the module {module['type']!r} is not supported")
        flagged_modes = [mode for flag, mode in _MODE_BY_FLAG.items() if config.get(f"pooling_mode_{flag}")]
        modes = config.get("pooling_mode") or flagged_modes or "mean"
        modes = (modes,) if isinstance(modes, str) else tuple(modes)
        if not set(modes) <= set(_POOLING_FUNCTIONS):
            raise ValueError(f"pooling_mode must be among {list(_POOLING_FUNCTIONS)}, got {list(modes)}")
        return cls(modes, config.get("include_prompt", True), tuple(layers))

    def pool_states(self, states: Float32s, prompt_length: int) -> Any:
        """Return the vector of `states`, of shape (n_tokens, n_dimensions), whose first are the prompt's."""
        start = 0 if self.includes_prompt else min(prompt_length, len(states) - 1)
        positions = np.arange(start, len(states))
        vector = np.concatenate([_POOLING_FUNCTIONS[mode](states[start:], positions) for mode in self.modes])
        for layer in self.layers:
            vector = layer(vector)
        return vector


def _load_dense_layer(files: ModelFiles, directory: str) -> Callable[[Any], Any]:
    config = json.loads(files.require_file(f"{directory}/config.json").read_bytes())
    activation_name = config.get("activation_function", "Tanh").rpartition(".")[2]
    if activation_name not in _ACTIVATIONS:
        raise ValueError(f"activation_function must be among {list(_ACTIVATIONS)}, got {activation_name!r}")
    tensors = _read_safetensors(files.require_file(f"{directory}/model.safetensors"))
    weight = tensors["linear.weight"]
    bias = tensors.get("linear.bias", 0)
    return lambda vector: _ACTIVATIONS[activation_name](weight @ vector + bias)


def _read_safetensors(path: Path) -> dict[str, Float32s]:
    content = path.read_bytes()
    data_start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:data_start])
    header.pop("__metadata__", None)
    tensors = {}
    for name, entry in header.items():
        if entry["dtype"] not in ("F16", "F32"):
            raise ValueError(f"{name} in {path.name} must be F16 or F32, got {entry['dtype']}")
        start, stop = entry["data_offsets"]
        values = np.frombuffer(content[data_start + start : data_start + stop], f"float{entry['dtype'][1:]}")
        tensors[name] = values.reshape(entry["shape"]).astype(np.float32)
    return tensors
