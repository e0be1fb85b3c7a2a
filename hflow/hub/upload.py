"""Send what differs. Each commit names its parent, so nobody's work is overwritten unseen."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from hflow.checks.datahive.profile import PROFILE_FILE
from hflow.curate.verification import THREADS
from hflow.errors import HflowError, UsageError
from hflow.hub.folder import Folder
from hflow.hub.report import UploadReport
from hflow.hub.repository import HOW_TO_LOG_IN, Change, OvertakenError, Repository, Snapshot
from hflow.hub.trials import merge, sound_lines
from hflow.units import plural

FILES_PER_COMMIT, ATTEMPTS = 250, 5
DATASET_CARD = "README.md"


@dataclass
class Plan:
    changes: list[Change] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def upload(
    folder: Folder, repository: Repository, *, dry_run: bool, public: bool, prune: bool
) -> UploadReport:
    if prune and folder.sheets:
        raise UsageError("--prune would delete other trials, since a DataHive upload adds to them")
    if not (dry_run or repository.has_token):
        raise UsageError(f"there is no token for {repository.url}. {HOW_TO_LOG_IN}")
    remote = repository.snapshot()
    report = UploadReport(repository.url, dry_run, notes=_visibility(repository, remote, public))
    if remote.commit is None and not dry_run:
        repository.create(public=public)
        remote = repository.snapshot()
    for _ in range(ATTEMPTS):
        plan, report.commit = _plan(folder, repository, remote, prune), remote.commit
        try:
            _carry_out(plan, repository, report)
            break
        except OvertakenError:
            remote = repository.snapshot()
    else:
        raise HflowError(f"{repository.url} keeps changing. Upload when the others have finished.")
    if (version := folder.lerobot_version) and report.commit and not dry_run:
        repository.move_tag(version, report.commit)  # LeRobot loads only what is so tagged
    report.unchanged = len(folder.paths) - len(set(report.sent))
    report.notes += plan.notes
    report.warnings += plan.warnings
    return report


def _plan(folder: Folder, repository: Repository, remote: Snapshot, prune: bool) -> Plan:
    plan, sheets = Plan(), folder.sheets
    with ThreadPoolExecutor(THREADS) as threads:
        differ = list(
            threads.map(folder.differs, folder.paths, map(remote.files.get, folder.paths))
        )
    for path in (path for path, differs in zip(folder.paths, differ, strict=True) if differs):
        if path in sheets:
            _merge_sheet(plan, folder, path, repository, remote)
        elif sheets and path == PROFILE_FILE and path in remote.files:
            plan.notes.append(f"The Hub keeps its own {path}. Each episode's header has yours.")
        else:
            plan.changes.append((path, folder.root / path))
    others = sorted(remote.files.keys() - {*folder.paths, DATASET_CARD})
    if (others := [path for path in others if not path.startswith(".")]) and prune:
        plan.changes += [(path, None) for path in others]
    elif others and not sheets:
        plan.warnings.append(
            f"the repository has {plural(len(others), 'file')} that the folder lacks, such as "
            f"{others[0]}. A reader may take them for part of the set; --prune deletes them"
        )
    return plan


def _merge_sheet(
    plan: Plan, folder: Folder, path: str, repository: Repository, remote: Snapshot
) -> None:
    ours, theirs = sound_lines((folder.root / path).read_bytes(), str(folder.root / path)), []
    if path in remote.files:
        theirs = sound_lines(repository.read(path, remote.commit), f"{path} on the Hub")
    merger = merge(ours, theirs)
    if merger.added or merger.replaced:
        plan.changes.append((path, merger.data))
        if theirs:
            plan.notes.append(
                f"{path}: {plural(len(merger.added), 'trial')} added, "
                f"{len(merger.replaced):,} replaced and {merger.kept:,} kept"
            )


def _carry_out(plan: Plan, repository: Repository, report: UploadReport) -> None:
    """The report gains each commit as it lands."""
    for start in range(0, len(plan.changes), FILES_PER_COMMIT):
        changes = plan.changes[start : start + FILES_PER_COMMIT]
        if not report.dry_run:
            message = f"Upload {plural(len(changes), 'file')} with hflow"
            report.commit = repository.commit(changes, message, report.commit)
        for path, content in changes:
            (report.deleted if content is None else report.sent).append(path)
            size_bytes = content.stat().st_size if isinstance(content, Path) else len(content or "")
            report.size_bytes += size_bytes


def _visibility(repository: Repository, remote: Snapshot, public: bool) -> list[str]:
    if remote.commit is None and not repository.has_token:
        return ["There is no token, so a private repository looks like none."]
    if remote.commit is None:
        return [f"The repository is new, and {'public' if public else 'private'}."]
    if public != remote.is_public:
        return [f"The repository stays {'public' if remote.is_public else 'private'}."]
    return []
