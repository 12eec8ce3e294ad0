"""Templates of a format-1 state, whose signatures came from the previous parser."""

from stream_cluster.kinds.logs.spheres import TemplateSpheres
from tests.kinds.logs.helpers import LogClusteringRun, build_log_batch


def test_outdated_templates_keep_their_ids_or_merge():
    run = LogClusteringRun(["Cache is warm", "Placeholder one", "Another entry here", "Third thing done"])
    learner = run.engine.learner
    model = learner.model
    lines = [
        "Cache is warm",
        "Cart saved id=1",
        "Cart saved id=2 retry=3",
        "I0319 10:00:00.0 7] Disk is full",
    ]
    texts = ["Cache is warm", "Cart saved id= *", "Cart saved id= * retry= *", "* kernel Disk is full"]
    model._spheres = TemplateSpheres(model.radius, (), texts, [1] * 4)
    model._examples = [model._examples[-1].set_column(2, "line", build_log_batch(lines).records[0])]
    model._upgrade_encoder = learner.encoder
    run.feed_batch(build_log_batch(lines))
    summary = model.summary()
    assert (summary.ids.tolist(), summary.sizes.tolist()) == ([0, 1, 3], [2, 4, 2])
    assert run.clusters[1].merged == [2]
