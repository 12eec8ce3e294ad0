"""The ONNX sentence embedding model of `--embed`. Only data files are loaded, never Python code."""

import os
import sys
from hashlib import blake2b
from importlib.util import find_spec
from typing import Any

import numpy as np

from stream_cluster.core.arrays import Float32s
from stream_cluster.errors import InputError
from stream_cluster.kinds.documents.model_config import InputConfig, PoolingConfig
from stream_cluster.kinds.documents.model_files import TOKENIZER_PATH, ModelFiles, summarize_error

MAX_CACHED_VALUES = 1 << 25
"""Bounds the vector cache, which serves repeated requests from the sample and the labeling pass."""
_GRAPH_PATHS = ("onnx/model.onnx", "model.onnx")
_OUTPUT_NAMES = ("sentence_embedding", "token_embeddings", "last_hidden_state")
"""In order of preference. A graph with none of them supplies its first output."""
_DTYPE_BY_TENSOR_TYPE = {
    "tensor(int32)": np.int32,
    "tensor(float)": np.float32,
    "tensor(float16)": np.float16,
}

_models: dict[tuple[str, str | None], EmbeddingModel] = {}
"""By name and revision."""


def load_embedding_model(name: str, revision: str | None = None) -> EmbeddingModel:
    """Return the model of a directory or a Hugging Face repository, which must have `revision` if given."""
    if (name, revision) in _models:
        return _models[name, revision]
    _require_packages()
    files = ModelFiles.from_name(name, revision)
    try:
        model = EmbeddingModel(files)
    except InputError:
        raise
    except Exception as error:  # the libraries raise unspecific exception types
        raise InputError(
            f"--embed: {name} is not a valid embedding model: {summarize_error(error)}"
        ) from None
    if revision not in (None, model.revision):
        raise InputError(
            f"--embed {name}: its files have changed since the state was made ({revision[:19]} is now "
            f"{model.revision[:19]}): restore them, or use another --state"
        )
    return _models.setdefault((model.name, model.revision), model)


def _require_packages() -> None:
    missing_packages = [
        name for name in ("onnxruntime", "tokenizers", "huggingface_hub") if not find_spec(name)
    ]
    if "onnxruntime" in missing_packages and sys.version_info >= (3, 15):
        raise InputError(
            "--embed needs onnxruntime, which has no build for Python 3.15 or later: "
            'in the clone, run pip install ".[embed]" under Python 3.14'
        )
    if missing_packages:
        raise InputError(f'--embed needs {missing_packages[0]}: in the clone, run pip install ".[embed]"')


class EmbeddingModel:
    """A tokenizer and an ONNX session, with a cache of the most recently computed vectors."""

    def __init__(self, files: ModelFiles) -> None:
        # Importing onnxruntime starts its telemetry, before `disable_telemetry_events` can be called.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime
        from tokenizers import Tokenizer, Truncation

        onnxruntime.disable_telemetry_events()
        tokenizer = Tokenizer.from_file(files.require_file(TOKENIZER_PATH))
        graph_path = files.require_file(*_GRAPH_PATHS)
        files.require_external_weights(graph_path)
        self.input_config = InputConfig.from_files(files)
        tokenizer.padding = None
        tokenizer.truncation = Truncation(self.input_config.max_tokens)
        self.tokenizer = tokenizer.compile()
        self.session = onnxruntime.InferenceSession(graph_path, providers=["CPUExecutionProvider"])
        output_names = [output.name for output in self.session.get_outputs()]
        self.output_name = next((name for name in _OUTPUT_NAMES if name in output_names), output_names[0])
        prompt_ids = self._tokenize_text("")
        token_ids = self._tokenize_text("a")
        # The prompt alone may end in a special token, which follows the text otherwise.
        self.prompt_length = (
            len(prompt_ids) - (prompt_ids[-1] == token_ids[-1]) if self.input_config.prompt else 0
        )
        has_token_vectors = self._run_graph(token_ids).ndim > 1
        self.pooling_config = PoolingConfig.from_files(files) if has_token_vectors else None
        self.dimension_count = len(self._embed_text("a"))
        self.name = files.repository or str(files.directory)
        """Valid in any working directory."""
        self.revision = files.compute_revision()
        self.vector_cache: dict[bytes, Any] = {}

    def describe_config(self) -> str:
        pooling = (
            f"{' + '.join(self.pooling_config.modes)} pooling" if self.pooling_config else "its own pooling"
        )
        prompt = f" and the prompt {self.input_config.prompt!r}" if self.input_config.prompt else ""
        return f"Embedding with {self.name} at revision {self.revision[:19]}, with {pooling}{prompt}"

    def embed_texts(self, texts: list[bytes]) -> Float32s:
        """Return a unit vector for each of the UTF-8 `texts`, or zeros if the model gives no direction."""
        vectors = np.empty((len(texts), self.dimension_count), np.float32)
        for row, text in enumerate(texts):
            key = blake2b(text, digest_size=16).digest()
            if (vector := self.vector_cache.get(key)) is None:
                if len(self.vector_cache) * self.dimension_count >= MAX_CACHED_VALUES:
                    self.vector_cache = dict(list(self.vector_cache.items())[len(self.vector_cache) // 2 :])
                vector = self.vector_cache[key] = self._embed_text(text.decode(errors="ignore"))
            vectors[row] = vector
        return vectors

    def _embed_text(self, text: str) -> Any:
        """Embed a single text. Padding within a batch would make the rounding depend on the batch."""
        vector = self._run_graph(self._tokenize_text(text))
        with np.errstate(all="ignore"):
            if self.pooling_config:
                vector = self.pooling_config.pool_states(vector, self.prompt_length)
            vector = vector / np.linalg.norm(vector)
        return (vector if np.isfinite(vector).all() else np.zeros_like(vector)).astype(np.float16)

    def _tokenize_text(self, text: str) -> list[int]:
        text = (self.input_config.prompt + text).strip()
        return list(self.tokenizer.encode(text.lower() if self.input_config.is_lower_case else text).ids)

    def _run_graph(self, token_ids: list[int]) -> Any:
        ids = np.array([token_ids or [0]])
        values = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
            "position_ids": np.arange(ids.size)[None],
        }
        inputs = {}
        for node in self.session.get_inputs():
            if node.name.startswith("past_key_values"):  # a decoder's cache, of no earlier tokens
                values[node.name] = np.empty((1, node.shape[1], 0, node.shape[3]), np.int64)
            inputs[node.name] = values[node.name].astype(_DTYPE_BY_TENSOR_TYPE.get(node.type, np.int64))
        return self.session.run([self.output_name], inputs)[0][0].astype(np.float32)
