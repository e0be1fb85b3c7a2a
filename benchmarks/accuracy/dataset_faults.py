"""Import the public datasets, plant faults of whole datasets in them, and print what is found."""

import json
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from robot_data import (
    G1_ARCHIVE,
    JOINT_STATE,
    Stream,
    Take,
    as_mcap,
    data_folder,
    droid,
    print_table,
)

from hflow import Episode, Pipeline, Workspace, checks, testing
from hflow.checks.joints.reading import joint_sources, read_topics
from hflow.episode import Roles
from hflow.units import SECOND

MOST_EPISODES = 20
QUERY = "SELECT fault, topic, detail, episodes FROM dataset_faults"


def with_action(take: Take, values: np.ndarray) -> Take:
    """An action that has fewer dimensions than the state keeps that many."""
    names = take.state.names[: len(take.command.names)]
    command = replace(take.state, topic="/action", values=values[:, : len(names)], names=names)
    return replace(take, command=command)


def with_state(take: Take, values: np.ndarray) -> Take:
    return replace(take, state=replace(take.state, values=values))


def next_state(take: Take, number: int) -> Take:
    return with_action(take, np.vstack([take.state.values[1:], take.state.values[-1:]]))


def same_state(take: Take, number: int) -> Take:
    return with_action(take, take.state.values)


def swapped(take: Take, number: int) -> Take:
    """Two of the action's moving dimensions, which differ from one episode to the next."""
    values = take.command.values.copy()
    moving = np.flatnonzero(np.ptp(values, axis=0) > 0.05)
    if len(moving) > 1:
        pair = np.random.default_rng(number).choice(moving, 2, replace=False)
        values[:, pair] = values[:, pair[::-1]]
    return replace(take, command=replace(take.command, values=values))


def constant(take: Take, number: int) -> Take:
    return with_state(take, take.state.values * (np.arange(len(take.state.names)) != 1))


def degrees(take: Take, number: int) -> Take:
    """In every fourth episode."""
    return with_state(take, np.degrees(take.state.values)) if number % 4 == 1 else take


def slower(take: Take, number: int) -> Take:
    return replace(take, rate_hz=take.rate_hz * 1.2)


def repeated(take: Take, number: int) -> Take:
    return with_state(take, take.state.values[np.arange(len(take.state.values)) // 2 * 2])


PLANTS: dict[Callable[[Take, int], Take], str] = {
    next_state: "fault = 'action_copies_state' AND detail LIKE '%next state%'",
    same_state: "fault = 'action_copies_state' AND detail LIKE '%same row%'",
    swapped: "fault = 'swapped_dimensions'",
    constant: "fault = 'constant_dimensions' AND topic = '/joint_states' AND detail NOT IN ({})",
    degrees: "fault = 'mixed_units'",
    slower: "fault = 'wrong_rate'",
    repeated: "fault = 'wrong_rate'",
}


def checked(source: Path, folder: Path) -> Workspace:
    pipeline = Pipeline("faults", defaults=False)
    for check in (checks.joint_health, checks.joint_tracking, checks.topic_rates):
        pipeline.add(check)
    workspace = Workspace(tempfile.mkdtemp(dir=folder))
    workspace.run(source, pipeline, workers=0)
    return workspace


def takes_in(workspace: Workspace) -> Iterator[Take]:
    """The widest state and action of each episode, as they were imported."""
    query = f"SELECT uri FROM episodes ORDER BY episode_id LIMIT {MOST_EPISODES}"
    for (uri,) in workspace.sql(query).fetchall():
        streams = {}
        with Episode.open(uri) as episode:
            topics = read_topics(episode, joint_sources(episode, Roles(episode), None))
            for topic in sorted(topics, key=lambda topic: len(topic.joint_names)):
                name = "/action" if topic.is_command else "/joint_states"
                values = np.column_stack([joint.position for joint in topic])
                times_ns = topic.times_ns
                streams[name] = Stream(
                    name, JOINT_STATE, times_ns, times_ns, values, topic.joint_names
                )
        state = streams["/joint_states"]
        rate_hz = round(SECOND / np.median(np.diff(state.logged_ns)))
        yield Take(state, rate_hz, streams.get("/action", replace(state, topic="/action")))


def planted_row(sound: Workspace, takes: list[Take], folder: Path) -> Iterator[str]:
    """How many episodes the view counts, of those that have the fault."""
    known = [f"'{row[2]}'" for row in sound.sql(QUERY).fetchall()]
    for plant, condition in PLANTS.items():
        recordings, changed = Path(tempfile.mkdtemp(dir=folder)), 0
        for number, take in enumerate(takes):
            faulty = plant(take, number)
            changed += faulty is not take
            streams = (each.delayed(number * SECOND) for each in (faulty.state, faulty.command))
            (recordings / f"{number}.mcap").write_bytes(as_mcap(*streams))
            facts = {"fps": faulty.rate_hz, "synthetic_timestamps": True}
            (recordings / f"{number}.json").write_text(json.dumps(facts))
        where = condition.format(", ".join(["''", *known]))
        query = f"SELECT coalesce(max(episodes), 0) FROM dataset_faults WHERE {where}"
        yield f"{checked(recordings, folder).sql(query).fetchall()[0][0]}/{changed}"


def main(data: Path, folder: Path) -> None:
    with tarfile.open(data / G1_ARCHIVE) as archive:
        archive.extractall(folder / "g1", filter="data")
    (folder / "simulated").mkdir()
    for seed in range(10):
        testing.make_episode(folder / f"simulated/{seed}.mcap", cameras=(), seed=seed)
    sources = {
        "G1": folder / "g1",
        "GR00T": data / "lerobot/v20_gr00t_sim",
        "DROID": data / "lerobot/v30_droid",
        "Bridge": data / "rlds/bridge_dataset",
        "Push-T": data / "zarr/pusht.zarr",
        "Simulator": folder / "simulated",
    }
    sound = {name: checked(source, folder) for name, source in sources.items()}
    print_table(
        "Faults in the untouched sets",
        ["Set", "Fault", "Topic", "Detail", "Episodes"],
        ([name, *row] for name, each in sound.items() for row in each.sql(QUERY).fetchall()),
    )
    takes = {name: list(takes_in(each)) for name, each in sound.items()}
    # DROID's sample has no usable joints. Its pose stands in, and is commanded three rows ahead.
    (pose,) = droid(data)
    ahead = replace(pose.state, topic="/action", values=np.roll(pose.state.values, -3, axis=0))
    takes["DROID"] = [replace(pose, command=ahead)]
    print_table(
        "Episodes in which a planted fault is found",
        ["Set", *(plant.__name__ for plant in PLANTS)],
        ([name, *planted_row(each, takes[name], folder)] for name, each in sound.items()),
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(data_folder(__doc__), Path(scratch))
