"""Loading and running the model of `--embed`."""

import hashlib
import json
import os
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from types import SimpleNamespace

import numpy as np
import pytest

import stream_cluster as sc
from stream_cluster.errors import InputError
from stream_cluster.kinds.documents import embedding_model
from stream_cluster.kinds.documents.model_files import ModelFiles
from tests.kinds.documents.corpora import cluster_documents, compute_min_purity
from tests.kinds.documents.onnx_models import TOKEN_VECTORS, WORDS, build_model_files, write_files

MODEL_NAME = "Xenova/all-MiniLM-L6-v2"


def test_directory_without_model_raises_input_error(tmp_path):
    pytest.importorskip("onnxruntime")
    with pytest.raises(InputError, match=r"needs tokenizer\.json"):
        cluster_documents(tmp_path, ["red apple"], embed=tmp_path)


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ((3, 14, 0), r'onnxruntime: in the clone, run pip install "\.\[embed\]"$'),
        ((3, 15, 0), r'no build for Python 3\.15.*pip install "\.\[embed\]" under Python 3\.14'),
    ],
)
def test_missing_extra_error_gives_install_command(tmp_path, monkeypatch, version, expected):
    monkeypatch.setattr(embedding_model, "sys", SimpleNamespace(version_info=version))
    monkeypatch.setattr(embedding_model, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=expected):
        cluster_documents(tmp_path, ["red apple"], embed="some/model")


def test_embedding_model_groups_texts_without_shared_terms(tmp_path):
    try:
        revision = embedding_model.load_embedding_model(MODEL_NAME).revision
    except InputError as error:
        pytest.skip(str(error))
    model_directory = ModelFiles.from_name(MODEL_NAME, revision).directory
    texts = ["a puppy barks", "dogs chase kittens", "my hound growled"]
    texts += ["stocks fell sharply", "investors sold shares", "the market crashed"]
    for model in (MODEL_NAME, model_directory):
        _, labels = cluster_documents(tmp_path, texts, embed=model, k=2)
        assert compute_min_purity(np.repeat([0, 1], 3), labels) == 1


def get_token_vectors(text):
    return TOKEN_VECTORS[[WORDS.index(word) for word in text.split()]]


def assert_embeds_as(model_name, expected, revision=None):
    pytest.importorskip("onnxruntime")
    (vector,) = embedding_model.load_embedding_model(model_name, revision).embed_texts([b"red apple"])
    assert vector == pytest.approx(expected / np.linalg.norm(expected), abs=1e-3)


RED, APPLE, END = get_token_vectors("red apple [END]")


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({}, RED + APPLE + END),
        ({"pooling_mode_cls_token": True}, RED),
        ({"pooling_mode_max_tokens": True}, np.maximum(np.maximum(RED, APPLE), END)),
        ({"pooling_mode_lasttoken": True, "pooling_mode_mean_tokens": False}, END),
        ({"pooling_mode": "weightedmean"}, RED + 2 * APPLE + 3 * END),
        ({"pooling_mode": ["lasttoken", "mean"]}, np.append(END, (RED + APPLE + END) / 3)),
        (
            {"pooling_mode_mean_sqrt_len_tokens": True, "pooling_mode_cls_token": True},
            np.append(RED, (RED + APPLE + END) / 3**0.5),
        ),
    ],
)
def test_pooling_follows_the_configuration(tmp_path, config, expected):
    assert_embeds_as(write_files(tmp_path, build_model_files(**{"1_Pooling/config.json": config})), expected)


PROMPTS = {"config_sentence_transformers.json": {"prompts": {"a": "blue ", "Clustering": "topic "}}}


@pytest.mark.parametrize(
    ("json_files", "tokens"),
    [
        (PROMPTS, "topic red apple [END]"),
        (PROMPTS | {"1_Pooling/config.json": {"include_prompt": False}}, "red apple [END]"),
        (
            {"config_sentence_transformers.json": {"prompts": {"a": "blue "}, "default_prompt_name": "a"}},
            "blue red apple [END]",
        ),
        ({"sentence_bert_config.json": {"max_seq_length": 2}}, "red [END]"),
    ],
)
def test_prompt_and_length_follow_the_configuration(tmp_path, json_files, tokens):
    assert_embeds_as(
        write_files(tmp_path, build_model_files(**json_files)), get_token_vectors(tokens).sum(axis=0)
    )


def test_dense_module_is_applied_and_unknown_module_is_refused(tmp_path):
    weight = np.arange(-12, 12, dtype=np.float32).reshape(3, 8) / 20
    header = json.dumps(
        {"linear.weight": {"dtype": "F32", "shape": [3, 8], "data_offsets": [0, 96]}}
    ).encode()
    modules = [{"type": "models.Pooling", "path": "pool"}, {"type": "models.Dense", "path": "dense"}]
    files = build_model_files(
        **{"modules.json": modules, "pool/config.json": {"pooling_mode": "cls"}, "dense/config.json": {}}
    )
    files["dense/model.safetensors"] = len(header).to_bytes(8, "little") + header + weight.tobytes()
    assert_embeds_as(write_files(tmp_path, files), np.tanh(weight @ RED))
    (tmp_path / "modules.json").write_text('[{"type": "models.LSTM"}]')
    with pytest.raises(InputError, match="LSTM"):
        embedding_model.load_embedding_model(str(tmp_path))


def test_state_pins_the_files_of_a_directory(tmp_path, monkeypatch):
    pytest.importorskip("onnxruntime")
    pipeline = sc.Pipeline(
        embed=write_files(tmp_path / "model", build_model_files("data")), state=tmp_path / "state"
    )
    rows = [{"text": text} for text in ("red apple", "blue whale", "void song")]
    assert list(pipeline.run(rows))[-1].records.clustered == 2
    monkeypatch.setattr(embedding_model, "_models", {})
    (tmp_path / "model/onnx/data").write_bytes((2 * TOKEN_VECTORS).tobytes())
    with pytest.raises(InputError, match="changed since the state was made"):
        list(pipeline.run([{"text": "red whale"}]))


@pytest.fixture(params=["hub", "mirror"])
def hub(request, tmp_path, monkeypatch):
    """Serve `hub.commits`, whose last is the main branch. Files in `hub.unavailable` give status 403."""
    pytest.importorskip("onnxruntime")
    from huggingface_hub import constants

    hub = SimpleNamespace(commits={}, unavailable=set())

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            revision, _, name = self.path.partition("/resolve/")[2].partition("/")
            commit = list(hub.commits)[-1] if revision == "main" else revision
            content = hub.commits.get(commit, {}).get(name, b"")
            self.send_response(403 if name in hub.unavailable else 200 if content else 404)
            self.send_header("X-Repo-Commit", commit)
            self.send_header("ETag", hashlib.sha1(content).hexdigest())
            self.send_header("Content-Length", str(len(content)))
            if not content and name not in hub.unavailable and request.param == "hub":
                self.send_header("X-Error-Code", "EntryNotFound")
            self.end_headers()
            self.wfile.write(content if self.command == "GET" else b"")

        def do_HEAD(self):
            self.do_GET()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.01,)).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(embedding_model, "_models", {})
        yield hub
        server.shutdown()


def test_pinned_revision_with_external_weights_survives_updates_and_outages(hub):
    hub.commits["a" * 40] = build_model_files(
        "Constant_7", **{"1_Pooling/config.json": {"pooling_mode": "cls"}}
    )
    assert embedding_model.load_embedding_model("tiny/model").revision == "a" * 40
    hub.commits["b" * 40] = build_model_files()
    assert_embeds_as("tiny/model", RED + APPLE + END)
    hub.unavailable = {"modules.json", *hub.commits["a" * 40]}
    embedding_model._models.clear()
    assert_embeds_as("tiny/model", RED, "a" * 40)


@pytest.mark.parametrize(
    "name", ["1_Pooling/config.json", "config_sentence_transformers.json", "onnx/model.onnx"]
)
def test_failed_download_is_an_error(hub, name):
    hub.commits["a" * 40] = build_model_files(**PROMPTS, **{"1_Pooling/config.json": {"pooling_mode": "cls"}})
    hub.unavailable = {name}
    with pytest.raises(InputError, match=f"download of {name} failed"):
        embedding_model.load_embedding_model("tiny/model")


def test_telemetry_is_off_before_onnxruntime_is_imported(tmp_path):
    pytest.importorskip("onnxruntime")
    script = """
import os, sys
from stream_cluster.kinds.documents.embedding_model import load_embedding_model

def stop_at_import(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        sys.exit(os.environ.get("ORT_DISABLE_TELEMETRY"))

sys.addaudithook(stop_at_import)
load_embedding_model(sys.argv[1])
"""
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "0"}
    result = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, env=environment)
    assert result.stderr == b"1\n"
