"""A batch's new recordings: each is downloaded once, to be hashed and then ingested from that copy.

They are taken a few at a time. One commit registers those, assigns their steps to the batch and
notes that they are hashed, so another try goes on from there.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from hflow.catalog import queries
from hflow.catalog.assigned_files import assigned_files, file_outcomes
from hflow.catalog.catalog import Catalog
from hflow.catalog.conflicts import OvertakenError
from hflow.catalog.definition import Definition
from hflow.catalog.reader import Reader
from hflow.catalog.records import AssignedFile, Assignment, FileOutcome, Record
from hflow.run.engine import Execution, kept_originals, originals_to_keep
from hflow.run.planner import plan_for
from hflow.run.remaining import Assigned
from hflow.run.request import Request
from hflow.run.sources.discovery import Neighbours, SourceFile
from hflow.run.sources.hashing import Hashed, Identity, downloaded, hash_sources
from hflow.run.sources.intake import Intake, intake_of
from hflow.store import Location, Stat, Store, locate
from hflow.store.location import Listing

GROUP_BYTES, GROUP_FILES_PER_WORKER = 10**9, 4
"""A group is full once it has both. The disk must hold it, and workers wait at its end."""


@dataclass(frozen=True)
class TakenIn:
    catalog: Catalog
    intake: Intake
    work: Assigned


def unhashed(reader: Reader, plan: str | None, batch: int | None) -> list[AssignedFile]:
    """Of one batch, or of all. Those that could not be read are among them."""
    done = {uri for uri, each in file_outcomes(reader, plan).items() if not each.error}
    files = assigned_files(reader, plan)
    return [each for each in files if each.uri not in done and batch in (None, each.batch)]


def in_groups(files: Sequence[AssignedFile], workers: int) -> Iterator[list[AssignedFile]]:
    group, size_bytes = list[AssignedFile](), 0
    for count, file in enumerate(files, 1):
        group.append(file)
        size_bytes += file.size_bytes
        is_full = size_bytes >= GROUP_BYTES and len(group) >= GROUP_FILES_PER_WORKER * workers
        if is_full or count == len(files):
            yield group
            group, size_bytes = [], 0


@dataclass(frozen=True)
class BatchFiles:
    store: Store
    definition: Definition
    request: Request
    execution: Execution
    plan: str

    @contextmanager
    def taken_in(self, group: Sequence[AssignedFile]) -> Iterator[TakenIn]:
        """The local copies last as long as the block."""
        with downloaded([_source_file(each) for each in group]) as (files, errors):
            hashed = hash_sources(files, lambda *counts: None)
            hashed = replace(hashed, errors=[*errors, *hashed.errors])
            taken = None
            while taken is None:
                with suppress(OvertakenError):  # as by another batch that holds a copy
                    taken = self._commit(Catalog(self.store), group, hashed)
            yield taken

    def _commit(self, catalog: Catalog, group: Sequence[AssignedFile], hashed: Hashed) -> TakenIn:
        reader, ids = catalog.reader(self.definition), {i.episode_id for i in _all(hashed)}
        earlier = [h for h in file_outcomes(reader, self.plan).values() if h.episode_id in ids]
        intake = self._intake(reader, group, hashed, earlier)
        records: list[Record] = [*self._outcomes(group, hashed, intake, earlier)]
        # The batch that came first does the work, unless this copy changes what steps see.
        theirs = {each.episode_id for each in earlier} - intake.changed_fields.keys()
        intake = replace(
            intake,
            episodes={e: own for e, own in intake.episodes.items() if e not in theirs},
            files={e: own for e, own in intake.files.items() if e not in theirs},
        )
        plan = plan_for(catalog, self.definition, self.request, intake)
        work, warnings = plan.needs.assigned, list(plan.warnings)
        if self.execution.keep_sources:
            warnings += originals_to_keep(reader, plan.intake)[1]
            records += kept_originals(catalog, plan)
        records += [Assignment(group[0].batch, each, list(steps)) for each, steps in work.items()]
        assert isinstance(records[0], FileOutcome)
        records[0] = replace(records[0], warnings=list(map(self._without_secrets, warnings)))
        catalog.commit(self.plan, [*plan.records, *records])
        return TakenIn(catalog, plan.intake, work)

    def _intake(
        self,
        reader: Reader,
        group: Sequence[AssignedFile],
        hashed: Hashed,
        earlier: Sequence[FileOutcome],
    ) -> Intake:
        """A new episode goes by the copy that was listed first, whichever batch came to it first.

        So one of which the run has hashed other copies is registered afresh, from all of them.
        """
        afresh = {each.episode_id for each in earlier if each.episode_id and each.is_new}
        copies = {each.uri for each in earlier if each.episode_id in afresh}
        uris = copies | {each.uri for each in group}
        files = [each for each in assigned_files(reader, self.plan) if each.uri in uris]
        sightings = queries.sightings_at(reader, uris)
        found = {
            each.uri: Identity(
                SourceFile(locate(each.uri), Stat(each.size_bytes, each.modified_ns, each.etag)),
                each.sha256,
                json.loads(each.listing or "{}"),
            )
            for each in sightings
            if each.uri in copies and each.episode_id in afresh
        }
        found |= {each.file.location.uri: each for each in _all(hashed)}
        identities = [found[each.uri] for each in files if each.uri in found]
        needs_sidecars = any(self.definition.declared_fields.values())
        options = replace(self.request.source_options, needs_sidecars=needs_sidecars)
        ids = {each.episode_id for each in identities}
        catalogued, neighbours = queries.registrations(reader, ids), _neighbours(files)
        intake = intake_of(
            reader, identities, sightings, neighbours, options, catalogued, ids, afresh
        )
        at_hand = {e: sorted(own, key=lambda f: not f.copy) for e, own in intake.files.items()}
        # What is said of a sidecar names no recording, so it goes with none in particular.
        general = [each for each in intake.errors if not _about(each, uris)]
        return replace(intake, files=at_hand, warnings=[*intake.warnings, *general])

    def _outcomes(
        self,
        group: Sequence[AssignedFile],
        hashed: Hashed,
        intake: Intake,
        earlier: Sequence[FileOutcome],
    ) -> Iterator[FileOutcome]:
        episodes = {f.location.uri: e for e, own in intake.files.items() for f in own}
        new = {*intake.new, *(each.episode_id for each in earlier if each.is_new)}
        for uri in (each.uri for each in group):
            errors = (each for each in (*hashed.errors, *intake.errors) if _about(each, [uri]))
            error, episode_id = self._without_secrets(next(errors, "")) or None, episodes.get(uri)
            yield FileOutcome(
                uri, episode_id, episode_id in new, error, hashed.changing.get(uri), []
            )

    def _without_secrets(self, text: str) -> str:
        return (self.execution.without_secrets or str)(text)


def _all(hashed: Hashed) -> Collection[Identity]:
    return hashed.identities.values()


def _about(error: str, uris: Collection[str]) -> bool:
    return error.startswith(tuple(f"{uri}: " for uri in uris))


def _source_file(file: AssignedFile) -> SourceFile:
    return SourceFile(locate(file.uri), Stat(file.size_bytes, file.modified_ns, file.etag))


def _neighbours(files: Sequence[AssignedFile]) -> Neighbours:
    """As the plan found them, so that no batch lists a folder again."""
    names: Mapping[Location, list[str]] = defaultdict(list)
    for file in files:
        names[locate(file.uri).parent].extend(file.sidecars)
    return Neighbours(Listing(folder, dict.fromkeys(own), []) for folder, own in names.items())
