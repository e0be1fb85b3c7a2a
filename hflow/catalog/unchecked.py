"""Episodes in which the checks had no state, or no picture from a camera, to look at."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import PurePath

from hflow.catalog.columns import columns_of
from hflow.catalog.reader import Reader
from hflow.catalog.sql import identifier
from hflow.units import plural, some

NO_STATE, NO_CAMERA = "state_missing", "unusable_cameras"
CAMERA_GATE = 'pipeline.gate("unusable_camera", "unusable_cameras = 0")'
NAMING_ROLES = 'hflow.Pipeline(NAME, state="TOPIC:FIELD")'


@dataclass(frozen=True)
class Unchecked:
    """Each episode's source, by its id."""

    without_state: dict[str, str] = field(default_factory=dict)
    with_unusable_camera: dict[str, str] = field(default_factory=dict)

    def about_state(self) -> Iterator[str]:
        if self.without_state:
            yield (
                f"no state was found in {_counted(self.without_state)}, so it is not checked. "
                f'Name it with {NAMING_ROLES}, or say state="none".'
            )

    def about_cameras(self) -> Iterator[str]:
        if self.with_unusable_camera:
            yield (
                "a declared camera is missing, silent or undecoded in "
                f"{_counted(self.with_unusable_camera)}. To quarantine such episodes, add: "
                f"{CAMERA_GATE}"
            )


def unchecked_among(reader: Reader, episodes: Collection[str]) -> Unchecked:
    reader = reader.about(episodes)
    return Unchecked(*(_found_by(reader, name, episodes) for name in (NO_STATE, NO_CAMERA)))


def with_unusable_camera(reader: Reader) -> dict[str, str]:
    """In the whole workspace."""
    return _found_by(reader, NO_CAMERA, None)


def _found_by(reader: Reader, name: str, episodes: Collection[str] | None) -> dict[str, str]:
    """By a measurement of the built-in checks, under whatever prefixes they were added."""
    built_in = [c.name for c in columns_of(reader.snapshot, reader.pipeline) if c.step.is_built_in]
    if not (values := [f"{identifier(each)}::DOUBLE" for each in built_in if each.endswith(name)]):
        return {}
    rows = reader.stream(f"""
        SELECT episode_id, concat_ws('#', source_uri, source_part) AS source FROM episodes
        WHERE least({", ".join(values)}) > 0 AND {reader.among("episode_id", episodes)}""")
    return {row["episode_id"]: row["source"] for row in rows}


def _counted(episodes: dict[str, str]) -> str:
    names = sorted(PurePath(source).name for source in episodes.values())
    return f"{plural(len(names), 'episode')} ({some(names, 3)})"
