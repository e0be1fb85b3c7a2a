"""A workspace's manifests. One is named as `name@version`, or as `name` for its latest version."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from hflow.catalog.layout import require_workspace
from hflow.curate.recipe import Clips, Merger, Selection, Split
from hflow.errors import UsageError
from hflow.store import locate
from hflow.workspace.base import PathLike, WorkspaceBase, as_names, one_or_many, pipeline_or_path

if TYPE_CHECKING:
    from hflow.curate.diff import Diff
    from hflow.curate.manifest import Manifest
    from hflow.curate.rebuilding import Rebuild
    from hflow.curate.shelf import Shelf
    from hflow.curate.verification import Verification
    from hflow.pipeline import Pipeline


class Curation(WorkspaceBase):
    def curate(
        self,
        name: str,
        sql: str | None = None,
        *,
        include: Collection[str] = (),
        exclude: Collection[str] = (),
        drop_duplicates: bool = False,
        clips_s: float | None = None,
        avoid: Collection[str] = (),
        split: Sequence[float] | None = None,
        group_by: Collection[str] = (),
        seed: int = 0,
        if_changed: bool = False,
    ) -> "Manifest":
        """Pin the episodes that a query selects, as the next version of a manifest.

        Only `ok` episodes are let in, unless `include` names "quarantined" or "pending".
        `exclude` bars the episodes of other manifests, and their duplicates.
        `clips_s` takes, in place of episodes, their stretches of at least that length outside the
        intervals named in `avoid`, by default "faults".
        `split` gives the shares of train, validation and test. Duplicates stay together, and so
        do episodes that agree in any column of `group_by`.
        With `if_changed`, the latest version is given back if it has the same recipe and rows.
        With no `sql`, the latest version's query and options are used on the catalog as it is now.
        """
        from hflow.curate.pinning import pin

        if sql is None:
            options = include, exclude, drop_duplicates, clips_s is not None, avoid, split, group_by
            if any(options) or seed:
                raise UsageError(f"options need --sql; without it, {name} keeps those that it has")
            return pin(self._catalog(), name, self._latest_recipe(name), if_changed)
        if avoid and clips_s is None:
            raise UsageError("--avoid applies to clips; add --clips SECONDS (clips_s=)")
        if (group_by or seed) and split is None:
            raise UsageError(
                "--group-by and --seed apply to a split; add --split 80/10/10 (split=)"
            )
        recipe = Selection(
            sql,
            include=sorted(set(as_names(include)) - {"ok"}),
            exclude=[self.manifest(other).reference for other in as_names(exclude)],
            drop_duplicates=drop_duplicates,
            clips=None if clips_s is None else _clips(clips_s, as_names(avoid)),
            split=None if split is None else Split.of(split, as_names(group_by), seed),
        )
        return pin(self._catalog(), name, recipe, if_changed)

    def manifest(self, name: str) -> "Manifest":
        """Open a manifest, to read its rows and their episodes."""
        if not isinstance(name, str):
            raise UsageError('give a manifest by name: "training@2", or `manifest.reference`')
        return self._shelf().open(name)

    def manifests(self) -> list["Manifest"]:
        """Every version of every manifest."""
        return self._shelf().all()

    def diff(self, before: str, after: str) -> "Diff":
        """Which episodes were added, removed or changed from one manifest to another, and why."""
        from hflow.curate.diff import diff

        return diff(self._store, self.manifest(before), self.manifest(after))

    def merge(self, name: str, parts: Collection[str], *, prefer_first: bool = False) -> "Manifest":
        """Pin the union of some manifests.

        Parts that disagree on an episode's split, bytes or clips are refused, unless the first
        that has the episode is to win.
        """
        from hflow.curate.pinning import pin

        manifests = [self.manifest(part) for part in as_names(parts)]
        if len(manifests) < 2:
            raise UsageError("a merge takes a name for the result, and two or more manifests")
        recipe = Merger([manifest.reference for manifest in manifests], prefer_first)
        return pin(self._catalog(max(manifest.commit for manifest in manifests)), name, recipe)

    def verify(self, name: str) -> "Verification":
        """Hash a manifest's rows and files again. A mismatch raises nothing: see `succeeded`."""
        from hflow.curate.verification import verify

        return verify(self._store, self.manifest(name))

    def rebuild(
        self,
        name: str,
        pipeline: "Pipeline | PathLike | None" = None,
        *,
        sources: PathLike | Iterable[PathLike] = (),
    ) -> "Rebuild":
        """Follow a manifest's recipe again as of its commit, and make its lost files again.

        `pipeline` supplies the transforms, if the file that had them no longer does, and `sources`
        are further places to look for recordings. A failure raises nothing: see `succeeded`.
        """
        from hflow.curate.rebuilding import rebuild

        places = [locate(each) for each in one_or_many(sources)]
        return rebuild(self._store, self.manifest(name), pipeline_or_path(pipeline), places)

    def _latest_recipe(self, name: str) -> Selection:
        """What it excluded stays out, and so does what has been added to those manifests since."""
        from hflow.curate.shelf import require_name

        require_name(name)
        latest = self._shelf().latest(name)
        if latest is None or not isinstance(latest.recipe, Selection):
            lack = "is a merge" if latest else "has no version yet"
            raise UsageError(f"{name} {lack}, so there is no query to use again; give --sql")
        barred = latest.recipe.exclude
        newest = [self.manifest(other.partition("@")[0]).reference for other in barred]
        return replace(latest.recipe, exclude=list(dict.fromkeys(barred + newest)), continues=None)

    def _shelf(self) -> "Shelf":
        from hflow.curate.shelf import Shelf

        require_workspace(self._store)
        return Shelf(self._store)


def _clips(shortest_s: float, avoid: Collection[str]) -> Clips:
    from hflow.curate.clips import names_to_avoid

    return Clips(shortest_s, names_to_avoid(avoid))
