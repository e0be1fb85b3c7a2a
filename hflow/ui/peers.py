"""An episode beside the others of its task: its rank, and the range that their joints keep to."""

import numpy as np

from hflow.catalog.catalog import Catalog
from hflow.catalog.quality import FEWEST_EPISODES, REFERENCES
from hflow.catalog.records import Row
from hflow.catalog.trajectories import peers_of, quality_of, trajectories_of
from hflow.ui.playback import Playback

MOST_RANKED = 500
"""A rank needs every peer's score, so in a larger group it is taken in a sample of this size."""
TYPICAL_PERCENTILES = 10, 90
TOLERANCE = 0.1
"""How far a trajectory may lie from the curve that it was taken from, as a share of its range."""


def ranked_quality(catalog: Catalog, episode_id: str) -> Row | None:
    """Its row of the view `quality`. Its `task_rank` is among `ranked_episodes`."""
    peers = peers_of(catalog, episode_id, MOST_RANKED - 1)
    row = quality_of(catalog, episode_id, peers)
    return row and row | {"ranked_episodes": len(peers.first) + 1}


def typical_range(catalog: Catalog, episode_id: str, playback: Playback, topic: str) -> Row | None:
    """For a topic's curves, where most peers are at the same share of their own length.

    A trajectory does not say which topic it is of, and may hold unwrapped angles or added-up
    deltas. So a curve gets a band only if the episode's own trajectory lies on that curve.
    """
    if topic not in playback.fields or not (found := trajectories_of(catalog, episode_id)):
        return None
    (own,) = found
    series = playback.series(topic)
    seconds = playback.timeline.seconds(series.times_ns)
    states = np.reshape(own["states"], (-1, len(own["columns"])))
    if not len(seconds):
        return None
    x, matching = np.linspace(seconds[0], seconds[-1], len(states)), {}
    for at, name in enumerate(own["columns"]):
        if name in series and (known := np.isfinite(series[name])).any():
            curve = series[name][known]
            apart = np.abs(np.interp(x, seconds[known], curve) - states[:, at])
            if np.percentile(apart, 90) <= TOLERANCE * np.ptp(curve) + 1e-6 * np.abs(curve).max():
                matching[name] = at
    if not matching:
        return None
    peers = trajectories_of(catalog, *peers_of(catalog, episode_id, REFERENCES).first)
    sound = [p["states"] for p in peers if p["is_sound"] and len(p["states"]) == states.size]
    if len(sound) < FEWEST_EPISODES - 1:
        return None
    low, high = np.percentile(np.reshape(sound, (-1, *states.shape)), TYPICAL_PERCENTILES, axis=0)
    bands = [
        {"name": name, "low": low[:, at].tolist(), "high": high[:, at].tolist()}
        for name, at in matching.items()
    ]
    return {"episodes": len(sound), "x": x.tolist(), "bands": bands}
