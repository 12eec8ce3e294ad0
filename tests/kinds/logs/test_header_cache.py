"""The header cache, compared with uncached parsing."""

from hypothesis import example, given, settings
from hypothesis import strategies as st

from stream_cluster.kinds.logs.header import HeaderColumns, parse_header
from stream_cluster.kinds.logs.header_cache import HeaderCache

SKELETON_WORDS = (
    "info warn may monday from code stdout use kernel: parsing stopped ann shop[0]: INFO 0:0:0 0 - |"
)


@given(
    st.lists(st.sampled_from([*SKELETON_WORDS.split(), '"GET', 'HTTP/0"', "[", "]", "\n"]), max_size=12).map(
        " ".join
    )
)
@example('"GET cart HTTP/0" 0 0')
@settings(derandomize=True, deadline=None, max_examples=1000)
def test_cached_header_equals_parsed_header(skeleton):
    assert HeaderCache(HeaderColumns()).get_entry(skeleton)[0] == parse_header(skeleton, HeaderColumns())
