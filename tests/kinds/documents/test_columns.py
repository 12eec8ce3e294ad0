"""Truncation of the documents retained in the sample."""

import pyarrow as pa
import pytest

from stream_cluster.kinds.documents.columns import MAX_RETAINED_TEXT_BYTES, DocumentColumns
from tests.kinds.documents.corpora import get_terms


@pytest.mark.parametrize("prefix", ["-" * 5000, "these " * 1000])
def test_truncation_skips_prefix_without_terms(prefix):
    truncated_records = DocumentColumns(("text",), None, None).truncate_records(
        pa.record_batch({"text": [prefix + " comet" * 1000]})
    )
    assert len(truncated_records["text"][0].as_py()) == MAX_RETAINED_TEXT_BYTES
    assert get_terms(truncated_records["text"][0].as_py())[0] == get_terms("comet")[0]
