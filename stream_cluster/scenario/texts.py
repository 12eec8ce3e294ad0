"""Generators of logs and documents, with a `truth` column."""

import numpy as np
import pyarrow as pa
from numpy.random import Generator

from stream_cluster.core.arrays import Ints
from stream_cluster.scenario.sample_log import MESSAGES, log_lines
from stream_cluster.scenario.shapes import TRUTH_COLUMN
from stream_connectors import TEXT_COLUMN

POST_DEPLOY_MESSAGES = (
    *MESSAGES,
    (15, "ERROR", "orders: Cannot read column discount_code of order {n}"),
    (5, "WARN", "api: Retrying call to inventory, attempt {n}"),
)

COMMON_WORDS = (
    "the a of and to in on for with was has said after new more about week today people report local"
)
TOPIC_VOCABULARIES = (
    "match goal striker league coach penalty stadium season keeper trophy midfield referee transfer fans",
    "shares market bank inflation investors profit bonds quarter currency earnings rates index lender debt",
    "vaccine patients hospital trial doctors virus therapy clinic symptoms nurses surgery dose illness ward",
    "election senate ballot voters candidate campaign minister coalition polls party debate mayor seats",
    "telescope orbit rocket planet launch galaxy satellite comet astronauts probe lunar crater nebula",
)
LATE_TOPIC_VOCABULARY = (
    "flood river evacuation levee rainfall rescue boats shelter sandbags submerged dam torrent bridge storm"
)


def deploy_incident(rng: Generator, count: int, deploy: float = 0.6) -> pa.Table:
    """A service log in which two new templates start at the stream fraction `deploy`."""
    pre_deploy_count = int(count * deploy)
    seed = int(rng.integers(1 << 32))
    lines = [
        *log_lines(pre_deploy_count, seed),
        *log_lines(count - pre_deploy_count, seed + 1, POST_DEPLOY_MESSAGES, pre_deploy_count),
    ]
    text, truth = zip(*lines, strict=True)
    return pa.table({TEXT_COLUMN: pa.array(text, pa.large_binary()), TRUTH_COLUMN: truth})


def news(rng: Generator, count: int, breaking: float = 0.6, words: int = 30) -> pa.Table:
    """Articles of `words` words on five topics. A sixth topic starts at the stream fraction `breaking`."""
    truth = rng.integers(0, len(TOPIC_VOCABULARIES) + (np.arange(count) >= count * breaking))
    return _generate_articles(rng, truth, words)


def successive_stories(rng: Generator, count: int, k: int = 5, words: int = 30) -> pa.Table:
    """Articles on `k` stories, at most 6, each of which fades out as the next begins."""
    if not 1 <= k <= len(TOPIC_VOCABULARIES) + 1:
        raise ValueError(f"k must be from 1 to {len(TOPIC_VOCABULARIES) + 1}, got {k}")
    progress = k * np.arange(count) / count + rng.uniform(-0.1, 0.1, count)
    return _generate_articles(rng, progress.clip(0, k - 1).astype(np.int64), words)


def _generate_articles(rng: Generator, truth: Ints, words: int) -> pa.Table:
    topics = [np.array(vocabulary.split()) for vocabulary in (*TOPIC_VOCABULARIES, LATE_TOPIC_VOCABULARY)]
    common_words = np.array(COMMON_WORDS.split())
    all_topic_words = np.concatenate(topics[:-1])

    def generate_article(topic: int) -> str:
        topic_count, off_topic_count, common_count = rng.multinomial(words, [0.35, 0.1, 0.55])
        tokens = [
            *rng.choice(topics[topic], topic_count),
            *rng.choice(all_topic_words, off_topic_count),
            *rng.choice(common_words, common_count),
        ]
        return " ".join(rng.permutation(tokens))

    return pa.table({"text": [generate_article(topic) for topic in truth], TRUTH_COLUMN: truth})
