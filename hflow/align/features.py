"""`Features`: the description of what a model trains on."""

import copy
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import yaml

from hflow import documents
from hflow.align import parts
from hflow.align.parts import Numbers, Pictures
from hflow.curate.manifest import Manifest
from hflow.episode.roles import ACTION, STATE
from hflow.errors import UsageError
from hflow.store import locate

if TYPE_CHECKING:
    from hflow.align.spans import AlignedSpan
    from hflow.episode import Episode

GAP_RULES = ("refuse", "split", "hold")
LANGUAGES = ("task", "subtask")
MOST_FPS = 10_000
OF_A_ROBOT = ("cameras", "depth", STATE, ACTION, "extras")
KEYS = (*OF_A_ROBOT, "size", "fps", "gaps", "language", "embodiments")


class Features:
    """Which cameras and numbers a model trains on. hflow finds the usual ones if none are named.

        Features(
            fps=15,
            size=(224, 224),
            cameras={"front": "/camera/front/compressed"},
            state=["/joint_states", "/gripper"],
            action={"topic": "/joint_commands", "joints": ["elbow", "wrist"], "as": "delta"},
            extras={"next.reward": "/derived/reward"},
        )

    A YAML or JSON file has the same keys, and docs/features.md describes them all.
    """

    def __init__(
        self,
        *,
        cameras: Any = None,
        depth: Any = None,
        state: Any = None,
        action: Any = None,
        extras: Mapping[str, Any] | None = None,
        size: Any = None,
        fps: float | None = None,
        gaps: str | None = None,
        language: str | None = None,
        embodiments: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        """Every argument is optional.

        - `cameras` and `depth` give the colour and the depth cameras, and `size` scales them.
        - `state`, `action` and `extras` give the vectors of numbers.
        - `fps` is the rate of the rows, and `gaps` says what happens where a stream has a gap.
        - `language` is "subtask" to use each row's subtask as its task.
        - `embodiments` gives other streams for some kinds of robot, by their `embodiment`.
        """
        values = cameras, depth, state, action, extras, size, fps, gaps, language, embodiments
        given = {key: value for key, value in zip(KEYS, values, strict=True) if value is not None}
        try:
            self._given: dict[str, Any] = json.loads(json.dumps(given))
        except (TypeError, ValueError) as error:
            raise UsageError(f"features take text, numbers, lists and dicts: {error}") from None
        self._fps = None if fps is None else parts.positive("fps", fps, MOST_FPS)
        self._gaps = parts.one_of("gaps", gaps, GAP_RULES)
        self._language = parts.one_of("language", language, LANGUAGES)
        self._size = parts.size_of("size", size)
        self._cameras: tuple[Pictures, ...] | None = parts.pictures_of("cameras", cameras)
        self._depth = parts.pictures_of("depth", depth) or ()
        self._vectors: dict[str, tuple[Numbers, ...] | None] = {
            STATE: parts.numbers_of(STATE, state),
            ACTION: parts.numbers_of(ACTION, action),
            **parts.extras_of(extras),
        }
        """None for a role that is to be found."""
        self._robots = {
            name: self._of_robot(name, own)
            for name, own in parts.mapping("embodiments", embodiments).items()
        }
        self._require_one_order()

    @classmethod
    def of(
        cls, given: "Features | Manifest | Mapping[str, Any] | str | os.PathLike[str]"
    ) -> "Features":
        """Make features from what is `given`: a YAML or JSON file, a dict, or a manifest.

        A manifest gives the features that it was pinned with.
        """
        if isinstance(given, Features):
            return given
        if isinstance(given, Manifest):
            from hflow.align.layout import pinned_features, with_pinned_roles

            return with_pinned_roles(pinned_features(given), given)
        if isinstance(given, Mapping):
            return cls(**parts.mapping("the description", given, KEYS))
        file = locate(given)
        try:
            text = documents.read_text(file)
            values = documents.parse(text, is_json=file.name.lower().endswith(".json"))
            return cls(**parts.mapping("the description", values, KEYS))
        except (OSError, ValueError) as error:
            raise UsageError(f"{file}: {getattr(error, 'strerror', None) or error}") from error

    def to_dict(self) -> dict[str, Any]:
        """The keys that were given, as plain data."""
        return copy.deepcopy(self._given)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the features to `path` as YAML, or as JSON if the name ends in .json."""
        if Path(path).suffix.lower() == ".json":
            text = json.dumps(self._given, indent=2, ensure_ascii=False) + "\n"
        else:
            text = yaml.safe_dump(self._given, sort_keys=False, allow_unicode=True)
        Path(path).write_text(text, "utf-8")
        return Path(path)

    def replace(self, **changes: Any) -> Self:
        """Return a copy with the keys in `changes` replaced, for every robot. None is no change."""
        changes = {key: value for key, value in changes.items() if value is not None}
        values = {**self._given, **parts.mapping("the description", changes, KEYS)}
        if self._robots and "embodiments" not in changes:
            values["embodiments"] = {
                name: {key: value for key, value in (own or {}).items() if key not in changes}
                for name, own in values["embodiments"].items()
            }
        return type(self)(**values)

    def align(self, episode: "Episode") -> "AlignedSpan":
        """Align the streams of an `episode` into rows, as an export at the same rate would.

        A window of a manifest's row gets that row's own rows, so far as they lie in the window.
        """
        from hflow.align.spans import align_episode

        return align_episode(episode, self._for(episode.metadata.get("embodiment")))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Features) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        return f"Features({', '.join(f'{key}={value!r}' for key, value in self._given.items())})"

    def _for(self, robot: str | None) -> "Features":
        return self._robots.get(robot or "", self)

    def _with_extras(self, extras: Mapping[str, Any]) -> "Features":
        merged = {**self._given.get("extras", {}), **extras}
        return Features(**{**self._given, "extras": merged or None})

    def _of_robot(self, name: str, own: Any) -> "Features":
        shared = {key: value for key, value in self._given.items() if key != "embodiments"}
        try:
            own = parts.mapping("it", own, OF_A_ROBOT)
            extras = {**shared.get("extras", {}), **parts.mapping("extras", own.get("extras"))}
            return Features(**{**shared, **own, "extras": extras or None})
        except UsageError as error:
            raise UsageError(f"robot {name}: {error}") from None

    def _require_one_order(self) -> None:
        """Or else the order of columns would depend on which robot a manifest starts with."""
        first: dict[str, tuple[str, list[str]]] = {}
        for robot, own in self._robots.items():
            for vector, numbers in own._vectors.items():
                if numbers and all(each.joints for each in numbers):
                    names = [name for each in numbers for name, _ in each.joints]
                    other, usual = first.setdefault(vector, (robot, names))
                    if names != usual and sorted(names) == sorted(usual):
                        raise UsageError(
                            f"robots {other} and {robot} list the {vector}'s joints in different "
                            "orders. List them alike"
                        )
