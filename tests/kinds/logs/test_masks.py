"""The `masks` and `protected` options."""

from tests.kinds.logs.helpers import LogClusteringRun


def test_masks_become_wildcards_and_protected_words_do_not():
    phases = ["Entering phase started now", "Entering phase paused now"]
    assert LogClusteringRun(phases).snapshot.k == 2
    assert LogClusteringRun(phases, masks=["started|paused"]).template_sizes == {"Entering phase <*> now": 2}
    logins = [
        f"10:04:04 Login for {user} got code {code}"
        for user, code in [("al", 7), ("bo", 8), ("root", 9), ("al", 404)]
    ]
    assert LogClusteringRun(logins).snapshot.k == 1
    assert LogClusteringRun(logins, protected="root,404").template_sizes == {
        "Login for <*> got code <*>": 2,
        "Login for root got code <*>": 1,
        "Login for al got code 404": 1,
    }
