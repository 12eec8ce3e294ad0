"""Which word differences separate templates."""

import pytest

from tests.kinds.logs.helpers import LogClusteringRun

LONG_MESSAGE = (
    "connection to the primary database server of the billing cluster in the east was {} by the peer"
)


@pytest.mark.parametrize(
    "pair", ["opened refused", "accepted dropped", "encrypted decrypted", "up down", "enabled disabled"]
)
def test_opposite_outcomes_form_separate_clusters(pair):
    assert LogClusteringRun([LONG_MESSAGE.format(word) for word in pair.split()] * 5).snapshot.k == 2


def test_outcome_word_is_not_absorbed_by_wildcard():
    names = [f"Nightly job {a}{b}x today" for a in "bcdfgh" for b in "aeiou"]
    assert LogClusteringRun([*names, "Nightly job crashed today"]).template_sizes == {
        "Nightly job <*> today": 30,
        "Nightly job crashed today": 1,
    }


def test_one_word_and_two_word_names_share_template():
    run = LogClusteringRun(
        ["Invoice sent to customer Ann by post", "Invoice sent to customer Bo Diaz by post"]
    )
    assert run.template_sizes == {"Invoice sent to customer <*> by post": 2}
    assert run.get_only_cluster().wildcards == [
        [{"value": "Ann", "share": 0.5}, {"value": "Bo Diaz", "share": 0.5}]
    ]


@pytest.mark.parametrize(
    ("text", "outcomes"),
    [
        ("Tietokannan 7 varmuuskopiointi {} eilen illalla", "onnistui epäonnistui keskeytyi"),
        ("Копирование базы 7 {}", "выполнено отложено пропущено"),
        ("订单支付{}了", "成功 失败 超时"),
    ],
)
def test_few_words_in_another_language_stay_apart(text, outcomes):
    assert LogClusteringRun([text.format(word) for word in outcomes.split()] * 9).snapshot.k == 3


def test_name_in_text_without_spaces_is_a_wildcard():
    names = ["田中", "佐藤", "鈴木", "高橋", "山田", "中村", "小林", "長谷川"]
    run = LogClusteringRun([f"利用者{name}がログインしました" for name in names])
    assert run.template_sizes == {"利用者<*>がログインしました": 8}


def test_nouns_after_an_article_stay_apart():
    nouns = [
        "CartStore",
        "MailQueue",
        "PriceFeed",
        "UserIndex",
        "TaxTable",
        "RateLimiter",
        "JobRunner",
        "KeyRing",
    ]
    assert LogClusteringRun([f"Now closing the {noun}" for noun in nouns]).snapshot.k == len(nouns)


def test_odd_line_joins_a_large_template():
    run = LogClusteringRun(["data -> label", *(f"conv{number} -> relu{number}" for number in range(30))])
    assert run.template_sizes == {"<*> -> <*>": 31}
