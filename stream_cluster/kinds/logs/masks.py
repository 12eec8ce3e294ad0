"""Apply the `masks` and `protected` options to lines before they are parsed."""

import re

import pyarrow as pa

from stream_cluster.errors import SettingsError
from stream_cluster.settings import ModelConfig

_DIGITS = "0123456789"
_SUBSTITUTE_DIGITS = "".join(chr(0x1D7CE + digit) for digit in range(10))
_ENCODE_DIGITS = str.maketrans(_DIGITS, _SUBSTITUTE_DIGITS)
_DECODE_DIGITS = str.maketrans(_SUBSTITUTE_DIGITS, _DIGITS)


def encode_protected_words(config: ModelConfig) -> tuple[str, ...]:
    """Return the protected words with Unicode substitutes for digits, which the skeleton would mask."""
    return tuple(word.translate(_ENCODE_DIGITS) for word in config.protected)


def restore_digits(word: str) -> str:
    """Invert the digit substitution of `encode_protected_words`."""
    return word if word.isascii() else word.translate(_DECODE_DIGITS)


def has_rewrite_rules(config: ModelConfig) -> bool:
    return bool(config.masks) or encode_protected_words(config) != config.protected


def apply_rewrite_rules(lines: pa.Array, config: ModelConfig) -> pa.Array:
    """Encode the protected words in `lines`, then replace each match of a mask with `0`."""
    import pyarrow.compute as pc

    text = lines.view(pa.large_string())
    for word, encoded_word in zip(config.protected, encode_protected_words(config), strict=True):
        if word != encoded_word:  # the pattern excludes parts of a time, an address or a pid
            pattern = rf"(^|[^\w.:,\[/-]|[a-zA-Z][:,]){re.escape(word)}($|[^\w.:]|[.:]\s|[.:]$)"
            text = pc.replace_substring_regex(text, pattern, rf"\1{encoded_word}\2")
    for mask in config.masks:
        try:
            if pc.match_substring_regex(pa.array([""]), mask)[0].as_py():
                raise SettingsError(f"--masks {mask!r}: a mask must not match empty text")
            text = pc.replace_substring_regex(text, mask, "0")
        except pa.ArrowInvalid as error:
            raise SettingsError(f"--masks {mask!r}: {error}") from None
    return text.view(pa.large_binary())
