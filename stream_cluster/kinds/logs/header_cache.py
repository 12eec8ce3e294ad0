"""Cache parsed headers, so that lines which differ only in message words are parsed once."""

from stream_cluster.kinds.logs.header import LEVEL_BY_NAME, Header, HeaderColumns, parse_header
from stream_cluster.kinds.logs.layers import crashes
from stream_cluster.kinds.logs.layers.structured import ACCESS_MESSAGE_WORDS
from stream_cluster.kinds.logs.lexicon import FUNCTION_WORDS, NON_HEADER_OUTCOME_WORDS
from stream_cluster.kinds.logs.skeleton import compute_anchors
from stream_cluster.kinds.logs.timestamps import MONTH_BY_NAME, WEEKDAYS

MAX_CACHE_ENTRIES = 1 << 14
MAX_CACHED_SKELETON_CHARS = 1000
"""Longer skeletons rarely repeat, and would make the cache keys large."""

_HEADER_KEYWORDS = FUNCTION_WORDS.union(
    NON_HEADER_OUTCOME_WORDS,
    LEVEL_BY_NAME,
    MONTH_BY_NAME,
    ("code", "finished", "undefined", "responded", "stdout", "stderr", "use"),
).union(
    crashes.KEYWORDS, ACCESS_MESSAGE_WORDS, ("kern", "user", "daemon", "syslog", "auth", "authpriv", "kernel")
)
"""The lowercase words that affect `parse_header`, and so must not be masked."""


class HeaderCache(dict[str, str]):
    """Memoizes `parse_header` by masked skeleton.

    The dict maps each space-separated chunk to its masked form: a word that cannot affect the header
    becomes as many `x` characters, which preserves offsets.
    """

    def __init__(self, columns: HeaderColumns) -> None:
        self.header_columns = columns
        self.entries: dict[str, tuple[Header, tuple[int, ...]]] = {}

    def get_entry(self, skeleton: str) -> tuple[Header, tuple[int, ...]]:
        """Return the header of `skeleton`, and its header and message anchors for the layout table."""
        if len(skeleton) > MAX_CACHED_SKELETON_CHARS:
            return self._compute_entry(skeleton)
        line = skeleton.rstrip("\r\n")
        masked_skeleton = " ".join(map(self.__getitem__, line.split(" "))) + skeleton[len(line) :]
        if (entry := self.entries.get(masked_skeleton)) is None:
            if len(self.entries) >= MAX_CACHE_ENTRIES:
                self.entries.clear()
            entry = self._compute_entry(masked_skeleton)
            self.entries[masked_skeleton] = entry
        return entry

    def _compute_entry(self, skeleton: str) -> tuple[Header, tuple[int, ...]]:
        header = parse_header(skeleton, self.header_columns)
        return header, (
            *(header.timestamp_layout.word_index, 0, header.code[0], 0),
            *compute_anchors(skeleton, header.service),
            *compute_anchors(skeleton, (header.message_start, header.message_end)),
        )

    def __missing__(self, chunk: str) -> str:
        is_maskable = (
            chunk.isalpha() and chunk.islower() and chunk.isascii() and chunk not in _HEADER_KEYWORDS
        )
        if len(self) >= MAX_CACHE_ENTRIES:
            self.clear()
        if is_maskable and not chunk.endswith("ing") and not chunk.startswith(WEEKDAYS):
            return self.setdefault(chunk, "x" * len(chunk))
        return self.setdefault(chunk, chunk)
