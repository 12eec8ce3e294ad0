"""Compute a message's signature: its words, with one wildcard for each run of values."""

import re
from unicodedata import normalize

from stream_cluster.kinds.logs.causes import find_cause
from stream_cluster.kinds.logs.lexicon import (
    CALENDAR_WORDS,
    HTTP_METHODS,
    OUTCOME_WORDS,
    SUBJECT_KEYS,
    TRUNCATION_MARKER,
    UNSPACED_CHARS,
    UNSPACED_OUTCOME_WORDS,
    TokenClass,
    classify_token,
)
from stream_cluster.kinds.logs.trailing_fields import mask_payloads, split_trailing_fields
from stream_connectors.formats.log_events import LEVEL_KEYS

MASK_WILDCARD = "*"
"""Replaces a token that is a value by its syntax alone."""
FIELDS_MARKER = "¦"
"""Precedes the keys of trailing fields in a signature. They are displayed, but do not identify a template."""
CODE_PLACEHOLDER = "¤"
"""The parser replaces it with a line's status or event id."""
MAX_TRAILING_KEYS = 16
MAX_SIGNATURE_WORDS = 100
MAX_MESSAGE_CHARS = 2000
MAX_ROUTE_SEGMENTS = 16
"""These three limits bound the cost of tokenizing and aligning one message."""
MAX_CACHED_CHUNKS = 1 << 16
MIN_OPAQUE_WORD_CHARS = 48
"""A word of this length is encoded data, even without digits."""
MAX_QUOTED_VALUE_WORDS = 4
"""Longer quoted text is usually a nested message."""
COMBINING_MARKS_PATTERN = "[\u0300-\u036f\u3099\u309a]+"

_CJK = UNSPACED_CHARS
_UNSPACED_WORD = rf"{'|'.join(sorted(UNSPACED_OUTCOME_WORDS))}|[ァ-ー]+|[ぁ-ゖ]+"
_UNSPACED_WORD += rf"|(?=\w)[{_CJK}][\u0e31\u0e34-\u0e3a\u0e47-\u0e4e]*"
"""Text without spaces is split into outcome words, runs of kana and single characters."""
_VALUE_CHAR = r"[^\s,;()\[\]{}<>|\"']"
_WORD_CONNECTOR = (
    r"(?!(?<=[A-Z]{3})/0|\+0/0)[$@%+~&/\\_-]+|-\[(?=0)|[.']|:(?=[a-z]+(?![\w=.(-]))(?!true|false|null)"
)
_TOKEN = re.compile(
    rf"(?P<value>[a-zA-Z][\w+.]*://{_VALUE_CHAR}*|(?:[A-Z]:\\|[.~]*/)[\w.$%~*]{_VALUE_CHAR}*|(?:[0a-fA-F]{{1,4}}::?){{2,}}\w*"
    r"|(?<![\w.])[A-Za-z][\w-]*:(?=0\.0\.0\.0|0:0:)\S*|--[\w.-]+=\S*"
    r"|[<(](?:none|nil|null|unknown|unset|empty)[>)])"
    rf"|(?P<word>{_UNSPACED_WORD}|<-+(?!\S)|(?<!\S)-+>(?!\S)|[^\W{_CJK}]+(?:(?:{_WORD_CONNECTOR})[^\W{_CJK}]+)*)(?P<set>=+{_VALUE_CHAR}*)?(?P<call>\()?"
)
_QUOTED = re.compile(r"""(?<!\w)(?:"[^"]*"|'[^']*'|`[^`]*`)(?!\w)""")
_QUOTED_MESSAGE = re.compile(r'\[?"([^"]*)"\]?(?=$| +[\w.-]+=| +\[| +\()')
_SETTING = re.compile(r"(?:[\w-]+\.)+[a-z_-]+ ?:(?: +|$)([\w./-]+(?:, [\w./-]+)*)?$")
_LIST = re.compile(r"(?<![\w.-])(?<=[:=\[(] |.[:=\[(])(?:[\w.:/-]+, ?){3,}[\w.:/-]+(?=$|[\])])")
_ENCLOSED_VALUE = re.compile(r"(?<=\w )<[^\s<>/][^\s<>=]*(?: [^\s<>=]+){0,2}>(?![\w<])|(?<=[./]0)\([^()=]*\)")
_COMMAND = re.compile(
    r"\b(?:[Cc]ommand|[Cc]md|CMD|Run|Exec(?:uting)?)(?: \([\w ]+\))?: +([a-z/\[].*)", re.DOTALL
)
_EVENT_NAME = re.compile(r"[A-Za-z_]+(?:\.[A-Za-z_]+)+")
_NAME_PART = re.compile(r"[^\W_]+(?:[_.-][^\W_]+)*")
_SCRIPT_EXTENSIONS = ("php", "asp", "aspx", "jsp", "cgi", "do", "action")
"""The name of a script is a route, whereas that of a static file is a value."""
_OUTCOME_KEYS = ("status", "result", "res", "outcome", "action", "state")
_BARE_VALUE = re.compile(
    rf"[a-f]{{8,}}|[A-F]{{8,}}|.{{{MIN_OPAQUE_WORD_CHARS},}}|"
    r"(?!.*[a-z]{4})[a-z]*(?:[A-Z]++[a-z]++){3,}[A-Z]*"
)
_FLAG = re.compile(r"(?<!\S)--?[A-Za-z]")
_PLAIN_WORD = re.compile(r"\(?[^\W\d_]+[).,:;!]*")
_REPEATS = re.compile(r"(?<!\S)((?:\S++ ){1,8}?)\1{2,}")
"""A phrase repeated three times or more: a list, whose length must not affect the signature."""
_ACCENTED = re.compile(rf"\w{COMBINING_MARKS_PATTERN}")
_VARIABLE_SEGMENT = re.compile(r"[0%,|]|[^\x00-\x7f]|-.*-.*-|.{32}")


class LogTokenizer(dict[str, str]):
    """Computes signatures. The dict caches the tokens of each whitespace-separated chunk."""

    def __init__(self, protected: frozenset[str]) -> None:
        self.protected_words = protected

    def compute_signature(self, message: str) -> str:
        """Return the signature of the skeleton `message`. Its text is part of the stored format."""
        message = normalize_separators(message[: MAX_MESSAGE_CHARS + 1])
        if '\\"' in message and message.count('"') == message.count('\\"'):
            message = message.replace('\\"', '"')
        if "." in message and _EVENT_NAME.fullmatch(message):
            return " ".join(message.split("."))
        text, fields = split_trailing_fields(message) if "=" in message else (message, [])
        signature = self._compute_text_signature(text)
        if not fields or signature.endswith(TRUNCATION_MARKER):
            return signature
        keys: list[str] = []
        for field in fields:
            value = message[field.value_start : field.value_end]
            if self._is_outcome_field(field.key.lower(), value):
                signature += f" {'* ' * (field != fields[0])}{field.key}= {value}"
                keys = []
            elif "0" not in field.key:
                keys.append(f" {field.key}= *")
            else:
                keys.append(" *")
        keys_text = "".join(keys[:MAX_TRAILING_KEYS])
        return collapse_wildcards(f"{signature} {FIELDS_MARKER}{keys_text} ")[:-1].removesuffix(
            f" {FIELDS_MARKER}"
        )

    def split_name(self, name: str) -> list[str]:
        """Return the words of the value of a field that identifies a record."""
        return _NAME_PART.findall(compose_accents(name)) or [MASK_WILDCARD]

    def _is_outcome_field(self, key: str, value: str) -> bool:
        if value in ("true", "false"):
            return key in ("success", "ok", "failed")
        return value in self.protected_words or (key in _OUTCOME_KEYS and value.lower() in OUTCOME_WORDS)

    def _compute_text_signature(self, message: str) -> str:
        text = message[:MAX_MESSAGE_CHARS]
        if (cause := find_cause(text)) and self.protected_words.isdisjoint(text[slice(*cause)].split()):
            text = f"{text[: cause[0]]}0{text[cause[1] :]}"
        if "{" in text or "[" in text or "(" in text:
            text = mask_payloads(text)
        if ":" in text and (setting := _SETTING.match(text)) and not self._has_outcome(setting[1] or ""):
            return f"{MASK_WILDCARD} : {MASK_WILDCARD}"
        if "," in text:
            text = _LIST.sub(self._mask_unless_outcome, text)
        if " <" in text or "0(" in text:
            text = _ENCLOSED_VALUE.sub(self._mask_unless_outcome, text)
        if (
            ": " in text
            and (command := _COMMAND.search(text))
            and self.protected_words.isdisjoint(command[1].split())
        ):
            text = f"{text[: command.start(1)]}0"
        if '"' in text or "'" in text or "`" in text:
            if quoted_message := _QUOTED_MESSAGE.match(text):
                text = quoted_message[1] + text[quoted_message.end() :]
            masked_text = _QUOTED.sub(self._mask_quoted_value, text)
            text = masked_text if any(map(str.isalpha, masked_text)) else text
        if " =" in text:
            text = text.replace(" = ", "=").replace(" =", "=")
        chunks = compose_accents(text).split()
        if " -" in text and _FLAG.search(text):
            chunks = self._mask_command_arguments(chunks)
        tokens = collapse_wildcards("".join(map(self.__getitem__, chunks)))
        if len(words := tokens.split()) - len(set(words)) > max(tokens.count(MASK_WILDCARD), 1):
            tokens = collapse_wildcards(_REPEATS.sub(r"\1* ", tokens))
        if len(message) > MAX_MESSAGE_CHARS or tokens.count(" ") > MAX_SIGNATURE_WORDS:
            return " ".join([*tokens.split()[:-1][:MAX_SIGNATURE_WORDS], TRUNCATION_MARKER])
        return tokens[:-1] or MASK_WILDCARD

    def _has_outcome(self, text: str) -> bool:
        words = text.replace(",", " ").split()
        return any(word in self.protected_words or word.lower() in OUTCOME_WORDS for word in words)

    def _mask_unless_outcome(self, match: re.Match[str]) -> str:
        return match[0] if self._has_outcome(match[0].strip("<>()")) else "0"

    def _mask_command_arguments(self, chunks: list[str]) -> list[str]:
        """Replace the arguments after a command line's first flag with one placeholder."""
        masked_chunks = list[str]()
        index = 0
        while index < len(chunks):
            masked_chunks.append(chunks[index])
            index += 1
            end = index
            if not _FLAG.match(masked_chunks[-1]):
                continue
            while end < len(chunks) and not self._is_command_end(chunks[end - 1], chunks[end]):
                end += 1
            arguments = chunks[index:end]
            if (
                any(map(_FLAG.match, arguments))
                or sum(not _PLAIN_WORD.fullmatch(argument) for argument in arguments) > 1
            ):
                masked_chunks.append("0")
                index = end
        return masked_chunks

    def _is_command_end(self, previous_chunk: str, chunk: str) -> bool:
        words = self[chunk].split()
        if previous_chunk.endswith((":", ";", ",", "...")) or not self.protected_words.isdisjoint(words):
            return True
        return (
            bool(_PLAIN_WORD.fullmatch(chunk) and words) and classify_token(words[0]) >= TokenClass.INFLECTED
        )

    def __missing__(self, chunk: str) -> str:
        if (
            chunk.isalpha()
            and chunk.islower()
            and chunk.isascii()
            and len(chunk) < MIN_OPAQUE_WORD_CHARS
            and chunk.strip("abcdef")
        ):
            tokens = chunk + " "
        else:
            tokens = "".join(map(self._tokenize_match, _TOKEN.finditer(chunk)))
        if len(self) >= MAX_CACHED_CHUNKS:
            self.clear()
        self[chunk] = tokens
        return tokens

    def _tokenize_match(self, match: re.Match[str]) -> str:
        """Return the tokens for one match of `_TOKEN`, each followed by a space."""
        word = match["word"]
        assignment = match["set"]
        if not word:
            return f"{match[0]} " if match[0] in self.protected_words else "* "
        if not assignment:
            return "* " if self._is_value(word, bool(match["call"])) else f"{word} "
        key = "* " if "0" in word else f"{word}= "
        value = assignment.lstrip("=").rstrip(".:")
        is_name = word.lower().endswith(("name", "user", "id"))
        is_informative = word.lower() in SUBJECT_KEYS or (value.lower() in OUTCOME_WORDS and not is_name)
        is_informative = (is_informative and word.lower() not in LEVEL_KEYS) or value in self.protected_words
        if value in ("true", "false"):
            is_informative = word.lower() in OUTCOME_WORDS
        return key + (self[value] if is_informative and value else "* ")

    def _is_value(self, word: str, is_call: bool) -> bool:
        if word in self.protected_words:
            return False
        if "0" in word or "@" in word or "\\" in word or word.count("/") > 1 or word in CALENDAR_WORDS:
            return True
        if "." in word:  # a host, a file or a package; not an exception, a constant or a call
            last_part = word.rpartition(".")[2]
            is_class_name = (
                word.count(".") > 2
                and not last_part.isupper()
                and not last_part.endswith(("Exception", "Error"))
            )
            return not is_call and (last_part.islower() or is_class_name)
        return word.isascii() and "_" not in word and bool(_BARE_VALUE.fullmatch(word)) and not is_call

    def _mask_quoted_value(self, match: re.Match[str]) -> str:
        """Return a placeholder for short quoted text, unless it is an outcome, a request or protected."""
        words = match[0][1:-1].rstrip("\\").split()
        prefix = match.string[max(match.start() - 2, 0) : match.start()]
        if not self.protected_words.isdisjoint(words) or (not prefix and len(words) > 1):
            return match[0]
        if words and words[0] in HTTP_METHODS and prefix != ": ":
            return match[0]
        if len(words) == 1 and classify_token(words[0]) == TokenClass.OUTCOME and not words[0].isdigit():
            return match[0]
        return " 0 " if len(words) <= MAX_QUOTED_VALUE_WORDS or prefix.endswith("=") else match[0]


def normalize_separators(text: str) -> str:
    """Replace no-break spaces, narrow spaces and spaced en dashes with ASCII, preserving offsets."""
    if text.isascii():
        return text
    return text.replace("\xa0", " ").replace("\u202f", " ").replace(" \u2013 ", " - ")


def compose_accents(text: str) -> str:
    """Compose each letter with its combining marks (Unicode NFC)."""
    return text if text.isascii() else _ACCENTED.sub(lambda match: normalize("NFC", match[0]), text)


def collapse_wildcards(tokens: str) -> str:
    while "* * " in tokens:
        tokens = tokens.replace("* * ", "* ")
    return tokens


def compute_route_signature(method: str, target: str) -> str:
    """Return the method and the path with variable segments masked, and a placeholder for the status."""
    if not method:  # the request line is malformed
        return f"{MASK_WILDCARD} {CODE_PLACEHOLDER} {MASK_WILDCARD}"
    path = re.sub(r"^\w+://[^/]*|[?#;].*", "", target.replace("\\/", "/"))
    segments = path.removeprefix("/").removesuffix("/").split("/")[:MAX_ROUTE_SEGMENTS]
    stem, dot, extension = segments[-1].rpartition(".")
    masked_segments = ["/*" if _VARIABLE_SEGMENT.search(segment) else f"/{segment}" for segment in segments]
    if (
        dot
        and extension.isalpha()
        and ((len(segments) > 1 and extension not in _SCRIPT_EXTENSIONS) or _VARIABLE_SEGMENT.search(stem))
    ):
        masked_segments[-1] = f"/*.{extension}"
    return " ".join([method, *masked_segments, MASK_WILDCARD, CODE_PLACEHOLDER])
