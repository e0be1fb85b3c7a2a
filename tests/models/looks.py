"""A corpus whose embeddings are written in its metadata, so that no model is needed."""

import json

from support import record

import hflow

FOLDING = {f"fold_{n}": {"/top": [10, n - 3, 0], "/wrist": [0, n - 3, 10]} for n in range(6)}
LOOKS = {
    **FOLDING,
    "fold_moved": {"/top": [5, 0, -9], "/wrist": [0, 0.1, 10]},
    "wipe_renamed": {"/overhead": [5, 0, -9.1]},
    "wipe_blind": {},
}


def pipeline(model="looks@1"):
    pipeline = hflow.Pipeline("test", defaults=False)

    @pipeline.enrich(version=1, model=model)
    def embedding(episode):
        evidence = hflow.Evidence(model_scene="<b>a table</b>")
        for topic, vector in json.loads(episode.metadata["looks"]).items():
            evidence.add_embedding("appearance", vector, topic)
        return evidence

    return pipeline


def make_workspace(folder):
    for seed, (name, looks) in enumerate(LOOKS.items()):
        metadata = {"task": name[:4], "looks": json.dumps(looks)}
        record(folder / f"in/{name}.mcap", seed=seed, duration_s=0.3, metadata=metadata)
    workspace = hflow.Workspace(folder / "workspace")
    assert workspace.run(folder / "in", pipeline(), workers=0).succeeded
    return workspace
