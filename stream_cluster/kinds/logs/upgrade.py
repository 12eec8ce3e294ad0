"""Recompute the templates of a format-1 state, whose signatures came from an earlier parser."""

from collections import defaultdict

import pyarrow as pa

from stream_cluster.core.arrays import Ints
from stream_cluster.kinds.base import RecordEncoder
from stream_cluster.kinds.logs.distance import (
    Template,
    compute_edit_cost,
    find_diff_spans,
    merge_template_texts,
    split_fields,
)
from stream_cluster.kinds.logs.points import LogPoints
from stream_cluster.kinds.logs.spheres import MAX_VARIANTS, TemplateSpheres


def upgrade_template_texts(
    spheres: TemplateSpheres, ids: Ints, examples: pa.RecordBatch, encoder: RecordEncoder[LogPoints]
) -> list[str]:
    """Return the current text of each sphere, whose id is in `ids`, from the signatures of its `examples`.

    If the examples no longer belong together, the id stays with the first.
    """
    records = pa.record_batch({vars(encoder)["message_column"]: examples["line"]})
    points = encoder.encode_records(records, learn=False).points
    signatures_by_id = defaultdict(list)
    for template_id, index in zip(examples["id"].to_pylist(), points.signature_indices.tolist(), strict=True):
        signatures_by_id[template_id].append(points.signatures[index])
    texts = []
    for row, template_id in enumerate(ids.tolist()):
        signatures = signatures_by_id[template_id]
        text = spheres.template_texts[row]
        if not all(spheres.find_sphere(signature) == row for signature in signatures):
            text = signatures[0]
            for signature in signatures:
                text = merge_template_texts(text, signature) if _can_merge(text, signature) else text
        texts.append(text)
    return texts


def _can_merge(a_text: str, b_text: str) -> bool:
    a, b = (Template.from_text(split_fields(text)[0]) for text in (a_text, b_text))
    spans = find_diff_spans(a.words, b.words)
    return compute_edit_cost(a, b, spans, frozenset(), MAX_VARIANTS) <= MAX_VARIANTS
