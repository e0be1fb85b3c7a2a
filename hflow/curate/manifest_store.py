"""Where a workspace keeps its manifests.

Creating the file of rows claims a version's number, and the JSON completes it. Nothing changes
afterwards, and a version that was never completed is passed over.
"""

import json
import re
from dataclasses import asdict, replace
from pathlib import Path

from hflow.catalog.layout import require_format
from hflow.catalog.records import from_stored
from hflow.curate.manifest import DESCRIPTION, FOLDER, LEFT_OUT, ROWS, Description, Manifest, key_of
from hflow.curate.recipe import Merger, Selection, recipe_from_json, recipe_to_json
from hflow.errors import NotFoundError, UsageError, WorkspaceError, choices
from hflow.store import Store

NAME = re.compile(r"\w[\w.-]{0,99}")

Origins = list[tuple[Manifest, set[str]]]


def require_name(name: str) -> None:
    if not NAME.fullmatch(name):
        raise UsageError(f"{name!r} cannot name a manifest; use letters, digits, _, - and . only")


class ManifestStore:
    def __init__(self, store: Store) -> None:
        self._store = store

    def open(self, reference: str) -> Manifest:
        """name@version, or the latest version of a name."""
        name, at, version = reference.partition("@")
        require_name(name)
        if not (versions := self._versions(name)):
            raise NotFoundError(f"there is no manifest {name!r}. {choices(name, self._names())}")
        if at and version not in map(str, versions):
            raise NotFoundError(
                f"manifest {name} has no version {version!r}; its latest is {versions[-1]}"
            )
        return self._read(name, int(version or versions[-1]))

    def latest(self, name: str) -> Manifest | None:
        versions = self._versions(name)
        return self._read(name, versions[-1]) if versions else None

    def latest_recipe(self, name: str) -> Selection:
        """What it excluded stays out, and so does what has been added to those manifests since."""
        require_name(name)
        latest = self.latest(name)
        if latest is None or not isinstance(latest.recipe, Selection):
            lack = "is a merge" if latest else "has no version yet"
            raise UsageError(f"{name} {lack}, so there is no query to use again; give --sql")
        barred = latest.recipe.exclude
        newest = [self.open(other.partition("@")[0]).reference for other in barred]
        return replace(latest.recipe, exclude=list(dict.fromkeys(barred + newest)), continues=None)

    def history(self, name: str) -> list[Manifest]:
        """Every version, oldest first."""
        return [self._read(name, version) for version in self._versions(name)]

    def all(self) -> list[Manifest]:
        return [manifest for name in self._names() for manifest in self.history(name)]

    def add(self, name: str, description: Description, rows: Path, left_out: bytes) -> Manifest:
        """`rows` is a scratch file of the store."""
        version = max(self._versions(name), default=0) + 1
        while not (self._store / key_of(name, version, ROWS)).publish(rows):
            version += 1
        self._store.create(key_of(name, version, LEFT_OUT), left_out)
        facts = {"name": name, "version": version, **asdict(description)}
        facts["recipe"] = recipe_to_json(description.recipe)
        text = json.dumps(facts, indent=2, ensure_ascii=False) + "\n"
        self._store.create(key_of(name, version, DESCRIPTION), text.encode())
        return self._read(name, version)

    def _read(self, name: str, version: int) -> Manifest:
        location = self._store / key_of(name, version, DESCRIPTION)
        try:
            facts = json.loads(location.read_bytes())
            require_format(location.uri, facts.get("format", 1))
            facts |= {"name": name, "version": version, "recipe": recipe_from_json(facts["recipe"])}
            return from_stored(Manifest, facts | {"_store": self._store})
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise WorkspaceError(f"{location} is damaged. Restore it from a copy.") from error

    def _names(self) -> list[str]:
        return (self._store / FOLDER).names()

    def _versions(self, name: str) -> list[int]:
        claimed = map(int, filter(str.isdecimal, (self._store / FOLDER / name).names()))
        return [
            v for v in sorted(claimed) if (self._store / key_of(name, v, DESCRIPTION)).is_file()
        ]


def is_of_spans(store: Store, manifest: Manifest) -> bool:
    """Whether a query named each of its rows' times."""
    if isinstance(manifest.recipe, Selection):
        return manifest.recipe.spans is not None
    return all(
        is_of_spans(store, ManifestStore(store).open(each)) for each in manifest.recipe.merges
    )


def origins_of(store: Store, manifest: Manifest) -> Origins:
    """The manifests that a query made, each with the ids of the episodes that it supplied."""
    left = set(manifest._read(ROWS)["episode_id"].to_pylist())
    if not isinstance(manifest.recipe, Merger):
        return [(manifest, left)]
    origins: Origins = []
    for reference in manifest.recipe.merges:
        for origin, episode_ids in origins_of(store, ManifestStore(store).open(reference)):
            origins.append((origin, episode_ids & left))
            left -= episode_ids
    return origins
