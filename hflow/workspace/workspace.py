"""`Workspace`, in which each command of the `hflow` program has its twin.

Methods import the heavy layers when they need them, so that a query waits for no video codec.
"""

import os
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import duckdb

from hflow.catalog import people, queries
from hflow.catalog.catalog import Catalog
from hflow.catalog.layout import require_workspace
from hflow.catalog.lineage import Lineage, lineage_of
from hflow.catalog.lookup import find_episode
from hflow.catalog.people import Labelling
from hflow.catalog.reader import as_plain_sql
from hflow.catalog.revocations import revoked_among
from hflow.catalog.similarity import similar_episodes
from hflow.curate.recipe import Balance, Merger, Selection, Spans, Split
from hflow.errors import NotFoundError, UsageError
from hflow.progress import OnProgress
from hflow.store import Store, local_path, locate
from hflow.workspace.arguments import (
    Names,
    PathLike,
    Sources,
    as_clips,
    as_features,
    as_names,
    as_run_request,
    one_or_many,
    pipeline_or_path,
    with_options,
)

if TYPE_CHECKING:
    from hflow.align import Features
    from hflow.annotating import Annotating
    from hflow.curate.diff import Diff
    from hflow.curate.manifest import Manifest
    from hflow.curate.manifest_store import ManifestStore
    from hflow.curate.rebuilding import Rebuild
    from hflow.curate.verification import Verification
    from hflow.doctor.diagnosis import Diagnosis
    from hflow.episode import Episode
    from hflow.exporters.job import ExportReport
    from hflow.pipeline import Pipeline
    from hflow.redaction import Redaction
    from hflow.run.preview import Plan
    from hflow.run.report import RunReport
    from hflow.workspace.revoking import Revocation
    from hflow.workspace.searching import Matches


class Workspace:
    """Canonical episodes with their catalog and manifests, in a folder or a bucket.

    Methods take a manifest as `name@version`, or as `name` for its latest version. They take an
    episode as its source's path or name, or as the start of its id. The `author` of a label,
    decision or mark defaults to $HFLOW_AUTHOR, and then to the login name.
    """

    def __init__(self, location: PathLike) -> None:
        """`location` is a folder, or an s3://, gs:// or az:// URI. The first run creates it."""
        self._store = Store(locate(location))

    @property
    def uri(self) -> str:
        """Where the workspace is, as an absolute path or a URI in a bucket."""
        return self._store.root.uri

    def __repr__(self) -> str:
        return f"Workspace({self.uri!r})"

    def run(
        self,
        sources: Sources = None,
        pipeline: "Pipeline | PathLike | None" = None,
        *,
        workers: int | None = None,
        steps: Collection[str] = (),
        force: bool = False,
        refresh: bool = False,
        activate: bool = False,
        path_pattern: str | None = None,
        settle_s: float = 0.0,
        keep_sources: bool = False,
        on_progress: OnProgress = lambda progress: None,
        on_warning: Callable[[str], None] = lambda warning: None,
    ) -> "RunReport":
        """Bring some `sources`, or else every catalogued episode, up to date with a `pipeline`.

        The pipeline is an object or a file, and by default the active one. A step that fails raises
        nothing: see the report's `succeeded` and `failures`, and docs/running.md.

        - `workers` is the number of processes, by default one for each core. Zero runs the steps in
          this process.
        - `steps` runs only those steps, with what they need.
        - `force` runs steps again although they have results.
        - `refresh` also redoes what an earlier release made, where this one would make it
          differently.
        - `activate` lets the pipeline replace an active one that has another name.
        - `path_pattern` takes metadata from paths, as in "{operator}/{task}/*".
        - Files younger than `settle_s` are left for the next run.
        - `keep_sources` copies sound originals into the workspace too.
        - `on_progress` is called as the work advances.
        - `on_warning` is called before anything is written if changed transforms or encoding would
          leave episodes without a file.
        """
        from hflow.run.engine import Execution, run

        request = as_run_request(
            sources, pipeline, steps, force, refresh, activate, path_pattern, settle_s
        )
        execution = Execution(workers, keep_sources, on_progress=on_progress, on_warning=on_warning)
        return run(self._store, request, execution)

    def watch(
        self,
        sources: PathLike | Iterable[PathLike],
        pipeline: "Pipeline | PathLike | None" = None,
        *,
        workers: int | None = None,
        activate: bool = False,
        path_pattern: str | None = None,
        settle_s: float = 0.0,
        keep_sources: bool = False,
    ) -> Iterator["RunReport"]:
        """Run on the recordings in the folders `sources`, and on each new one once it is finished.

        It works only while it is iterated, yields a report for each run, and never ends by itself.
        `pipeline`, `workers`, `activate`, `path_pattern`, `settle_s` and `keep_sources` are as for
        `run`.
        """
        from hflow.run.engine import Execution
        from hflow.run.watching import watch

        request = as_run_request(
            sources, pipeline, (), False, False, activate, path_pattern, settle_s
        )
        return watch(self._store, request, Execution(workers, keep_sources))

    def plan(
        self,
        sources: Sources = None,
        pipeline: "Pipeline | PathLike | None" = None,
        *,
        steps: Collection[str] = (),
        force: bool = False,
        refresh: bool = False,
        activate: bool = False,
        path_pattern: str | None = None,
        settle_s: float = 0.0,
        on_progress: OnProgress = lambda progress: None,
    ) -> "Plan":
        """Say what `run` would do and why, and which statuses would change. Nothing is written.

        `sources`, `pipeline`, `steps`, `force`, `refresh`, `activate`, `path_pattern`, `settle_s`
        and `on_progress` are as for `run`.
        """
        from hflow.run.planner import plan_run
        from hflow.run.preview import preview_of
        from hflow.run.request import open_for

        request = as_run_request(
            sources, pipeline, steps, force, refresh, activate, path_pattern, settle_s
        )
        catalog, loaded = open_for(self._store, request)
        return preview_of(catalog, plan_run(catalog, loaded.definition, request, on_progress))

    def sql(
        self,
        query: str,
        *,
        as_of: int | None = None,
        on_progress: OnProgress | None = None,
        on_warning: Callable[[str], None] | None = None,
    ) -> duckdb.DuckDBPyRelation:
        """Run a `query` on the catalog's views, as they are now or at the commit `as_of`.

        A query on `messages('TOPIC')`, `logs` or `diagnostics` first decodes what it needs, and
        tells `on_progress`. What its answer may lack goes to `on_warning`, or else to `warnings`.
        """
        warn = on_warning or partial(warnings.warn, stacklevel=3)
        return self._catalog(as_of).reader().select(query, on_progress, warn)

    def views(self, *, as_of: int | None = None) -> str:
        """Return SQL that sets up the catalog's views in any DuckDB, without hflow.

        They show the latest commit, or the commit `as_of`.
        """
        return as_plain_sql(self._store, self._catalog(as_of).snapshot)

    def show(self, episode: PathLike) -> Lineage:
        """Say which code ran on an `episode`, what it found, and how the episode was judged."""
        return lineage_of(self._catalog(), os.fspath(episode))

    def similar(
        self, episode: PathLike, *, limit: int = 10, camera: str | None = None
    ) -> duckdb.DuckDBPyRelation:
        """Find up to `limit` episodes whose embeddings are nearest to those of `episode`.

        With `camera`, only the embedding of that camera of the episode is compared.
        """
        return similar_episodes(*self._find(episode), limit, camera)

    def search(
        self,
        text: str,
        *,
        where: str | None = None,
        per: str = "episode",
        limit: int = 10,
        camera: str | None = None,
        step: str | None = None,
        model: PathLike | None = None,
    ) -> "Matches":
        """Find the moments that look most like `text`, among those that `models.moments` stored.

        Episodes that could not be searched are in the result's `warnings`. See docs/search.md.

        - `per` is "episode" for each episode's best moment, or "moment" for the best of all.
        - `limit` is the most results to return.
        - `where` is a SQL condition on the view `episodes`, and `camera` is a topic.
        - `step` says whose vectors to search, if several steps have stored some.
        - `model` is the model's folder, if the step was given one. It defaults to
          $HFLOW_SEARCH_MODEL.
        """
        from hflow.catalog.moments import episodes_where
        from hflow.workspace.searching import search

        catalog, doubts = self._catalog(), list[str]()
        among = None if where is None else episodes_where(catalog.reader(), where, doubts.append)
        found = search(
            catalog, text, among, per=per, limit=limit, camera=camera, step=step, model=model
        )
        return replace(found, warnings=[*doubts, *found.warnings])

    def episode(self, episode: PathLike) -> "Episode":
        """Open an `episode` as steps see it: canonical, with its signals, metadata and series."""
        from hflow.episode.derived import stored_streams
        from hflow.run.jobs import open_canonical

        catalog, episode_id = self._find(episode)
        reader = catalog.reader()
        if revoked_among(reader, [episode_id]):
            raise NotFoundError(f"episode {episode_id} is revoked, so it is not opened")
        (row,) = reader.fetch("SELECT metadata FROM episodes WHERE episode_id = ?", episode_id)
        if canonical := queries.canonical_files(reader, [episode_id]).get(episode_id):
            series = stored_streams(
                self._store / k for k in queries.series_files(reader, episode_id)
            )
            return open_canonical(self._store, canonical, {}, row["metadata"])._with_derived(series)
        raise NotFoundError(f"episode {episode_id} has no canonical file; `hflow show` says why")

    def label(
        self, episode: PathLike, fields: Mapping[str, object], *, author: str | None = None
    ) -> Labelling:
        """Set metadata `fields` of an `episode`, under the name of `author`.

        A label overrides any sidecar, path or recording. The value None withdraws it.
        """
        from hflow.labelling import as_labels

        catalog, episode_id = self._find(episode)
        return people.label(catalog, {episode_id: as_labels(fields, catalog)}, author)

    def label_from_csv(
        self, path: PathLike, *, author: str | None = None, text_encoding: str | None = None
    ) -> Labelling:
        """Record the labels in the spreadsheet at `path`, under the name of `author`.

        If any row is in doubt, none is recorded. `text_encoding` is that of the file, if it is
        not Unicode or Windows-1252.
        """
        from hflow.labelling import read_labels

        catalog = self._catalog()
        labels, passed_over = read_labels(locate(path), catalog, text_encoding)
        return replace(people.label(catalog, labels, author), passed_over=passed_over)

    def release(
        self,
        episode: PathLike,
        why: str,
        *,
        reasons: Collection[str] = (),
        author: str | None = None,
    ) -> list[str]:
        """Overrule some `reasons` for the quarantine of an `episode`, or all that it has now.

        `why` and the `author` are recorded. Returns the reasons that were overruled. Any other gate
        that fails still quarantines the episode.
        """
        catalog, episode_id = self._find(episode)
        return people.release(catalog, episode_id, why, as_names(reasons), author)

    def reject(self, episode: PathLike, why: str, *, author: str | None = None) -> None:
        """Quarantine an `episode` for the reason `rejected`, and record `why` and the `author`."""
        people.reject(*self._find(episode), why, author)

    def revoke(
        self,
        episode: PathLike | None = None,
        why: str = "",
        *,
        person: str | None = None,
        field: str | None = None,
        dry_run: bool = False,
        author: str | None = None,
    ) -> "Revocation":
        """Withdraw consent for an `episode`, or for all present and future ones of a `person`.

        This cannot be undone. No later export, upload or dataset holds those episodes, and no step
        runs on them. The result lists the manifests, deliveries and files that already hold them.

        `why` and the `author` are recorded. A repeated call lists again, and needs no `why`.
        `field` is the metadata field that holds the person's name, by default `operator`, `wearer`
        and the like. `dry_run` lists, and records nothing. See docs/consent.md.
        """
        from hflow.workspace.revoking import revoke_episode, revoke_person

        if episode is not None and person is None and field is None:
            return revoke_episode(*self._find(episode), why, dry_run, author)
        if episode is None and person is not None:
            return revoke_person(self._catalog(), person, field, why, dry_run, author)
        raise UsageError("give either an episode, or --person NAME (person=) with any --field")

    def mark(
        self,
        episode: PathLike,
        name: str,
        start_ns: int,
        end_ns: int,
        *,
        note: str | None = None,
        withdraw: bool = False,
        author: str | None = None,
    ) -> None:
        """Mark the span of an `episode` from `start_ns` up to `end_ns` with a `name`.

        Clips can then avoid it by that name. `note` and `author` are recorded with the mark.
        `withdraw` takes that mark back instead.
        """
        catalog, episode_id = self._find(episode)
        people.mark(catalog, episode_id, name, (start_ns, end_ns), note, withdraw, author)

    def mark_region(
        self,
        episode: PathLike,
        camera: str,
        box: Sequence[float],
        start_ns: int | None = None,
        end_ns: int | None = None,
        *,
        note: str | None = None,
        withdraw: bool = False,
        author: str | None = None,
    ) -> None:
        """Have all later exports and datasets cover a part of one `camera` of an `episode`.

        `box` is (left, top, right, bottom) in pixels of the canonical picture. It is covered from
        `start_ns` up to `end_ns`, by default for the whole episode. `note` and `author` are
        recorded with the region. `withdraw` takes that region back instead.
        """
        span_ns = start_ns, end_ns
        people.mark_region(*self._find(episode), camera, box, span_ns, note, withdraw, author)

    def annotate(
        self,
        path: PathLike,
        *,
        episode: PathLike | None = None,
        name: str = "subtask",
        text_column: str | None = None,
        topic: str | None = None,
        end_included: bool | None = None,
        timeline: str | None = None,
        author: str | None = None,
        text_encoding: str | None = None,
    ) -> "Annotating":
        """Import the spans in the CSV or JSON file at `path`, under the name of `author`.

        If any span is in doubt, none is recorded. They replace the episode's earlier imported spans
        of the same name. See docs/annotations.md.

        - `episode` and `name` are for spans that state none, and `text_column` holds the words.
        - Frames and seconds count from the first message of `topic`. By default, frames are the
          cameras' and seconds count from the episode's start.
        - `end_included` says that an end frame is the span's last, and not the first after it.
        - Where ingest has trimmed an episode, `timeline` says what times and frames count in:
          "source" or "canonical".
        - `text_encoding` is that of the file, if it is not Unicode or Windows-1252.
        """
        from hflow.annotating import AnnotationOptions, annotate

        named = None if episode is None else os.fspath(episode)
        options = AnnotationOptions(
            named, name, text_column, topic, end_included, timeline, text_encoding
        )
        return annotate(self._catalog(), locate(path), options, author)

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
        spans: bool = False,
        padding_s: float = 0.0,
        shortest_s: float = 0.0,
        stratify: str | None = None,
        balance: str | None = None,
        at_most: int | None = None,
        weight_by: str | None = None,
        subtasks: Names = (),
        features: "Features | PathLike | None" = None,
        best: float | None = None,
        on_progress: OnProgress | None = None,
    ) -> "Manifest":
        """Pin the episodes that the query `sql` selects, as the next version of manifest `name`.

        With no `sql`, the latest version's query and options are used on the catalog as it is now.
        See docs/manifests.md.

        - Only `ok` episodes are let in, unless `include` names "quarantined" or "pending".
        - `exclude` names manifests whose episodes, and their duplicates, are left out.
        - `drop_duplicates` keeps one episode of each group of duplicates.
        - `clips_s` takes, in place of episodes, their stretches of at least that length outside the
          intervals named in `avoid`, by default "faults".
        - With `spans`, the query's `start_ns` and `end_ns` make the rows. Each gets `padding_s` on
          both sides, and is left out if it is then shorter than `shortest_s`.
        - `split` gives the shares of train, validation and test, and another `seed` gives another
          split. Duplicates stay together, and so do episodes that agree in any column of
          `group_by`. Each value of the column `stratify` is split by those shares.
        - `best` keeps that share of each task, by the view `quality`. With it, `drop_duplicates`
          keeps the copy that scores highest.
        - `balance` keeps as many rows for each value of a column as the rarest has, or `at_most`.
        - `weight_by` leaves no row out, and adds the column `weight`, which evens the values out.
        - `subtasks` names the annotations that give each frame its subtask. Of several names, an
          episode gets the first that it has.
        - `features` is kept with the manifest, for its exports and datasets.
        - With `if_changed`, the latest version is returned if it has the same recipe and rows.
        - `on_progress` is called while a query on messages decodes them.
        """
        from hflow.curate.pinning import pin

        if sql is None:
            options = include, exclude, drop_duplicates, clips_s is not None, avoid, split, group_by
            further = seed, spans, padding_s, shortest_s, stratify, balance, at_most, weight_by
            if any((*options, *further, subtasks, features, best is not None)):
                raise UsageError(f"options need --sql; without it, {name} keeps those that it has")
            latest = self._manifests().latest_recipe(name)
            return pin(self._catalog(), name, latest, if_changed, on_progress)
        if avoid and clips_s is None:
            raise UsageError("--avoid applies to clips; add --clips SECONDS (clips_s=)")
        if (padding_s or shortest_s) and not spans:
            raise UsageError("--padding and --shortest apply to spans; add --spans (spans=True)")
        if (group_by or seed or stratify) and split is None:
            raise UsageError(
                "--group-by, --stratify and --seed apply to a split; add --split 80/10/10 (split=)"
            )
        if at_most is not None and not balance:
            raise UsageError("--at-most applies to a balance; add --balance COLUMN (balance=)")
        recipe = Selection(
            sql,
            include=sorted(set(as_names(include)) - {"ok"}),
            exclude=[self.manifest(other).reference for other in as_names(exclude)],
            drop_duplicates=drop_duplicates,
            clips=None if clips_s is None else as_clips(clips_s, as_names(avoid)),
            split=None if split is None else Split.of(split, as_names(group_by), seed, stratify),
            spans=Spans(padding_s, shortest_s) if spans else None,
            balance=Balance(balance.lower(), at_most) if balance else None,
            weight_by=weight_by and weight_by.lower(),
            subtasks=list(as_names(subtasks)) or None,
            features=None if features is None else as_features(features).to_dict(),
            best=best,
        )
        return pin(self._catalog(), name, recipe, if_changed, on_progress)

    def manifest(self, name: str) -> "Manifest":
        """Open the manifest `name`, to read its rows or to train from it."""
        if not isinstance(name, str):
            raise UsageError('give a manifest by name: "training@2", or `manifest.reference`')
        return self._manifests().open(name)

    def manifests(self) -> list["Manifest"]:
        """Every version of every manifest."""
        return self._manifests().all()

    def diff(self, before: str, after: str) -> "Diff":
        """Say which episodes differ between the manifests `before` and `after`, and why."""
        from hflow.curate.diff import diff

        return diff(self._store, self.manifest(before), self.manifest(after))

    def merge(self, name: str, parts: Collection[str], *, prefer_first: bool = False) -> "Manifest":
        """Pin the union of the manifests `parts`, as the next version of the manifest `name`.

        Parts that disagree on an episode's split, bytes or clips are refused. With `prefer_first`,
        the first part that has the episode wins instead. Manifests of spans give all their spans.
        """
        from hflow.curate.merging import commit_for
        from hflow.curate.pinning import pin

        manifests = [self.manifest(part) for part in as_names(parts)]
        if len(manifests) < 2:
            raise UsageError("a merge takes a name for the result, and two or more manifests")
        recipe = Merger([manifest.reference for manifest in manifests], prefer_first)
        return pin(self._catalog(commit_for(self._catalog(), manifests)), name, recipe)

    def verify(self, name: str) -> "Verification":
        """Check the rows and files of the manifest `name` against their hashes.

        A mismatch raises nothing: see the result's `succeeded`.
        """
        from hflow.curate.verification import verify

        return verify(self._store, self.manifest(name))

    def rebuild(
        self,
        name: str,
        pipeline: "Pipeline | PathLike | None" = None,
        *,
        sources: PathLike | Iterable[PathLike] = (),
    ) -> "Rebuild":
        """Follow the recipe of manifest `name` again as of its commit, and remake its lost files.

        `pipeline` supplies the transforms, if the file that had them no longer does, and `sources`
        are further places to look for recordings. A failure raises nothing: see `succeeded`.
        """
        from hflow.curate.rebuilding import rebuild

        places = [locate(each) for each in one_or_many(sources)]
        return rebuild(self._store, self.manifest(name), pipeline_or_path(pipeline), places)

    def export(
        self,
        name: str,
        out_dir: PathLike,
        *,
        to: str,
        state: Names = (),
        action: Names = (),
        cameras: Names = (),
        extras: Names = (),
        depth: Names = (),
        features: "Features | PathLike | None" = None,
        split: str | None = None,
        fps: float | None = None,
        gaps: str = "refuse",
        images: str | None = None,
        redaction: "Redaction | None" = None,
        keep_names: bool = False,
        name_fields: Names = (),
        keep_records: Names = (),
        keep_attachments: Names = (),
        robot_profile: PathLike | None = None,
        recipient: str | None = None,
        delivery: str | None = None,
        since: str | None = None,
        author: str | None = None,
        options: Mapping[str, object] | None = None,
        workers: int | None = None,
        on_progress: OnProgress | None = None,
    ) -> "ExportReport":
        """Write the manifest `name` to `out_dir`, a new or empty folder, in the format `to`.

        The formats are "mcap", "mp4", "lerobot", "rlds", "hdf5", "rosbag2", "datahive" and those
        that plug-ins add. See docs/exporting.md and docs/delivery.md.

        - `state` and `action` take "TOPIC" or "TOPIC:FIELD", `cameras` and `depth` take "TOPIC" or
          "NAME=TOPIC", and `extras` takes "NAME=TOPIC:FIELD". The first three are found
          automatically where that is unambiguous, and "none" leaves one out.
        - `features` describes all of those and more, in place of what the manifest was pinned with.
          The other arguments go on top of it.
        - `split` exports just that split.
        - `fps` is the rate to align to, by default the first camera's. `gaps` says what a gap in a
          stream does: "refuse" the export, "split" the episode, or "hold" the last sample.
        - `images` is how RLDS ("jpeg", "png"), HDF5 ("jpeg", "raw") or a ROS 2 bag ("jpeg", "png",
          "h264") stores pictures.
        - `redaction` says what to cover, blank and drop.
        - People's names become pseudonyms unless `keep_names` is set. `name_fields` are further
          metadata fields that hold names.
        - `keep_records` and `keep_attachments` name what an MCAP delivery would otherwise omit.
        - `robot_profile` is the robot_profile.yaml of a DataHive export.
        - The export is recorded in the view `deliveries` with its `recipient` and `author`, under
          the name `delivery`, which is otherwise made up.
        - With `since`, the name of an earlier delivery, it holds only what is new or changed, and a
          list of what the recipient must withdraw.
        - `options` sets a format's own options by name.
        - `workers` is how many threads do the work, and `on_progress` is called as it advances.
        """
        from hflow.exporters.delivery_draft import DeliveryTerms
        from hflow.exporters.export import ExportRequest, export

        named: dict[str, object] = {
            "state": as_names(state),
            "action": as_names(action),
            "cameras": as_names(cameras),
            "extras": as_names(extras),
            "fps": fps,
            "depth": as_names(depth),
            "features": None if features is None else as_features(features),
            "split": split,
            "gaps": None if gaps == "refuse" else gaps,
            "images": images,
            "keep_records": as_names(keep_records),
            "keep_attachments": as_names(keep_attachments),
            "robot_profile": None if robot_profile is None else local_path(robot_profile),
        }
        given = {option: value for option, value in named.items() if value not in (None, ())}
        given = with_options(given, options)
        manifest, folder = self.manifest(name), local_path(out_dir)
        terms = DeliveryTerms(delivery, recipient, since, author)
        request = ExportRequest(
            to, folder, given, keep_names, as_names(name_fields), workers, redaction, terms
        )
        return export(manifest, self._store, request, on_progress)

    def report(
        self,
        name: str | None = None,
        *,
        out: PathLike = "report.html",
        as_of: int | None = None,
        rows: int | None = None,
        sheets: int | None = None,
    ) -> Path:
        """Write an HTML report to `out`, on the manifest `name` or else on all episodes.

        A manifest is shown as of its own commit, and the workspace as it is now or at the commit
        `as_of`. Totals count every episode. At most `rows` (300) of them are listed with their
        checks, and at most `sheets` (24) get a contact sheet.
        """
        from hflow.curate.consent import without_revoked
        from hflow.report import Subject, write

        if name is not None and as_of is not None:
            raise UsageError(
                "a manifest has its own commit; give either a name or --as-of (as_of=)"
            )
        manifest = None if name is None else without_revoked(self.manifest(name))[0]
        path = local_path(out)
        write(Subject(self._catalog(as_of), manifest), path, rows, sheets)
        return path

    def doctor(self, *, quick: bool = False, clean: bool = False) -> "Diagnosis":
        """Check the log, the catalog's files, the manifests and every stored object.

        `quick` compares the objects' sizes and does not rehash them. `clean` removes the files
        that writers abandoned; nothing committed is ever removed.
        """
        from hflow.doctor.workspace import examine_workspace

        return examine_workspace(self._store, quick=quick, clean=clean)

    def _catalog(self, as_of: int | None = None) -> Catalog:
        require_workspace(self._store)
        return Catalog(self._store, as_of)

    def _find(self, episode: PathLike) -> tuple[Catalog, str]:
        catalog = self._catalog()
        return catalog, find_episode(catalog.reader(), os.fspath(episode))

    def _manifests(self) -> "ManifestStore":
        from hflow.curate.manifest_store import ManifestStore

        require_workspace(self._store)
        return ManifestStore(self._store)
