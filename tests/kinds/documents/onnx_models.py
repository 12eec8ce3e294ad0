"""A tiny embedding model, written as ONNX's protobuf encoding: it looks up one vector for each token."""

import json

import numpy as np

WORDS = ["[UNK]", "[END]", "topic", "red", "apple", "blue", "whale", "song", "void"]
TOKEN_VECTORS = np.random.default_rng(0).normal(size=(len(WORDS), 8)).astype(np.float32)
TOKEN_VECTORS[WORDS.index("void")] = np.nan
FLOAT, INT64 = 1, 7


def encode_varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + encode_varint(value >> 7)


def encode_message(*fields):
    """Encode (field number, value) pairs. A value is an integer, a string or an encoded message."""
    message = b""
    for number, value in fields:
        if isinstance(value, int):
            message += encode_varint(number << 3) + encode_varint(value)
        else:
            content = value.encode() if isinstance(value, str) else value
            message += encode_varint(number << 3 | 2) + encode_varint(len(content)) + content
    return message


def build_model_files(weights_name=None, **json_files):
    """Return the content of each file by path. With `weights_name`, the weights are in that external file."""

    def encode_value_info(name, element_type):
        return encode_message((1, name), (2, encode_message((1, encode_message((1, element_type))))))

    weights = TOKEN_VECTORS.tobytes()
    data = (
        [(13, encode_message((1, "location"), (2, weights_name))), (14, 1)]
        if weights_name
        else [(9, weights)]
    )
    graph = encode_message(
        (1, encode_message((1, "table"), (1, "input_ids"), (2, "last_hidden_state"), (4, "Gather"))),
        (2, "lookup"),
        (5, encode_message((1, len(WORDS)), (1, 8), (2, FLOAT), (8, "table"), *data)),
        (11, encode_value_info("input_ids", INT64)),
        (12, encode_value_info("last_hidden_state", FLOAT)),
    )
    text = {"Sequence": {"id": "A", "type_id": 0}}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [text, {"SpecialToken": {"id": "[END]", "type_id": 0}}],
            "pair": [text, {"Sequence": {"id": "B", "type_id": 1}}],
            "special_tokens": {"[END]": {"id": "[END]", "ids": [1], "tokens": ["[END]"]}},
        },
        "model": {
            "type": "WordLevel",
            "vocab": {word: n for n, word in enumerate(WORDS)},
            "unk_token": "[UNK]",
        },
    }
    files = {
        name: json.dumps(value).encode()
        for name, value in {"tokenizer.json": tokenizer, **json_files}.items()
    }
    files["onnx/model.onnx"] = encode_message((1, 8), (7, graph), (8, encode_message((2, 17))))
    return files | ({f"onnx/{weights_name}": weights} if weights_name else {})


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    return str(directory)
