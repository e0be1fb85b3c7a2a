"""Show that a manifest still follows from its recipe, and put back the files that it has lost.

The stored rows are the authority: a difference is reported, and never written.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from hflow.catalog import queries
from hflow.catalog.catalog import Catalog, revoked_now
from hflow.catalog.messages.definitions import COLUMNS
from hflow.catalog.revocations import revoked_among
from hflow.catalog.syntax import function_of, syntax_of
from hflow.curate.diff import Diff, Side, compare
from hflow.curate.manifest import LEFT_OUT, ROWS, Manifest, checksum, from_parquet
from hflow.curate.pinning import follow
from hflow.curate.recipe import Selection
from hflow.curate.remaking import Remaker
from hflow.curate.verification import MISSING, RESTORE_SERIES, not_checked, own_problems, verify
from hflow.errors import EpisodeError, NotFoundError, Problem, QueryError
from hflow.pipeline import Pipeline
from hflow.store import Location, Store
from hflow.units import listed, plural

NOT_COMPARED = (
    "the rows cannot be compared, since its query reads the messages of revoked episodes whose "
    "files were removed"
)


@dataclass(frozen=True, repr=False)
class Rebuild:
    """What `Workspace.rebuild` found when it followed the recipe of `manifest` as of `commit`.

    `restored` lists the lost files that were made again, and `problems` what could not be mended.
    """

    manifest: str
    commit: int
    difference: Diff | str | None
    """How the recipe's rows differ from the stored ones, or why they cannot be compared."""
    restored: list[str]
    problems: list[Problem]
    revoked: list[str] = field(default_factory=list)
    """Its revoked episodes, whose files are never made again."""
    _is_compared: bool = True

    @property
    def succeeded(self) -> bool:
        """Whether the recipe gave the same rows, and no problem remains."""
        return self.difference is None and not self.problems

    def __repr__(self) -> str:
        head = f"Manifest {self.manifest}, rebuilt as of commit {self.commit}: "
        if not self._is_compared:
            lines = [head + NOT_COMPARED]
        elif self.difference is None:
            lines = [head + "the rows are identical"]
        else:
            lines = [head + "the rows were not reproduced", str(self.difference)]
        lines += not_checked(self.revoked)
        if self.restored:
            lines.append(
                f"Made {plural(len(self.restored), 'lost file')} again, and proved each hash:"
            )
            lines += listed(self.restored)
        if self.problems:
            lines += [
                f"{plural(len(self.problems), 'problem')} with files:",
                *listed(self.problems),
            ]
        other = "other " if self.revoked else ""
        return "\n".join(
            lines if self.problems else [*lines, f"Every {other}file matches its hash"]
        )


def rebuild(
    store: Store, manifest: Manifest, pipeline: Pipeline | Path | None, sources: Sequence[Location]
) -> Rebuild:
    remaker = Remaker(Catalog(store), manifest.encoders, pipeline, sources)
    removed = _removed_messages(store, manifest)
    restored, difference = _follow_again(store, manifest, removed)
    verification = verify(store, manifest)
    found = verification.problems
    lost = [p for p in found if p.cause == MISSING and p.sha256 not in manifest.checksums.values()]
    lost = [problem for problem in lost if problem.remedy != RESTORE_SERIES]
    obstacles = remaker.remake([problem.sha256 for problem in lost])
    remade = {problem.uri for problem in lost if problem.sha256 not in obstacles}
    if remade and isinstance(difference, str):  # a query on messages reads those files
        own, difference = _follow_again(store, manifest, removed)
        restored += own
    restored += sorted(remade)
    problems = [
        replace(problem, remedy=obstacles.get(problem.sha256, problem.remedy))
        for problem in found
        if problem.uri not in remade
    ]
    is_compared = difference is None or not removed
    difference = difference if is_compared else None
    outcome = difference, restored, problems, verification.revoked, is_compared
    return Rebuild(manifest.reference, manifest.commit, *outcome)


def _removed_messages(store: Store, manifest: Manifest) -> set[str]:
    """Episodes that were revoked after it was pinned, whose messages its query cannot read now."""
    if not (isinstance(manifest.recipe, Selection) and _reads_messages(manifest.recipe.sql)):
        return set()
    then = Catalog(store, manifest.commit).reader()
    since = revoked_now(store, None) - revoked_among(then, None)
    files = {
        each: [file.object, *queries.series_files(then, each)]
        for each, file in queries.canonical_files(then, since).items()
    }
    return {each for each, keys in files.items() if store.missing(keys)}


def _reads_messages(sql: str) -> bool:
    names = ((function_of(n) or n.get("table_name") or "").lower() for n in syntax_of(sql))
    return any(name == "messages" or name in COLUMNS for name in names)


def _follow_again(
    store: Store, manifest: Manifest, removed: set[str]
) -> tuple[list[str], Diff | str | None]:
    """Those of the manifest's own files that were put back, and how the rows differ."""
    catalog = Catalog(store, manifest.commit)
    catalog.reader().unread_episodes = removed | revoked_among(catalog.reader(), None)
    try:
        files = follow(catalog, manifest.recipe).files()
    except (QueryError, EpisodeError, NotFoundError) as error:
        return [], f"Its query no longer runs: {error}"
    return _restore_own(store, manifest, files), _difference(store, manifest, files)


def _restore_own(store: Store, manifest: Manifest, files: dict[str, bytes]) -> list[str]:
    restored = []
    for file, data in files.items():
        key = manifest._key(file)
        is_lost = not (store / key).is_file()
        if is_lost and checksum(data) == manifest.checksums[file] and store.create(key, data):
            restored.append((store / key).uri)
    return restored


def _difference(store: Store, manifest: Manifest, files: dict[str, bytes]) -> Diff | str | None:
    """Another Parquet library may write the same rows as other bytes."""
    if checksum(files[ROWS]) == manifest.checksums[ROWS]:
        return None
    if own_problems(store, manifest):
        return "The stored rows cannot be read, and the rebuilt ones have another hash."
    rebuilt = Side(from_parquet(files[ROWS]), from_parquet(files[LEFT_OUT]), manifest.commit)
    stored = Side.of(manifest)
    changes = compare(store, stored, rebuilt)
    old, new = (", ".join(side.rows.column_names) for side in (stored, rebuilt))
    settings = [f"Columns: {old} -> {new}"] * (old != new)
    if len(changes) or settings:
        return Diff("the stored rows, which stand,", "the rebuilt", changes, settings)
    return None
