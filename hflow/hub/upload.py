"""Send what differs. Each commit names its parent, so nobody's work is overwritten unseen."""

import hashlib
import json
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from hflow.catalog.layout import MARKER, SECRET
from hflow.curate.verification import THREADS
from hflow.errors import HflowError, UsageError
from hflow.exporters.checksums import CHECKSUMS
from hflow.exporters.increments import INCREMENT, WITHDRAW
from hflow.exporters.staging import UNFINISHED
from hflow.formats.datahive import PROFILE_FILE
from hflow.formats.datahive.sheet import merge_sheets, sheets_among
from hflow.formats.lerobot import INFO
from hflow.formats.mcap.verification import MANIFEST, files_under
from hflow.hub.repository import (
    HOW_TO_LOG_IN,
    Change,
    HubRepository,
    OvertakenError,
    RemoteFile,
    RemoteTree,
)
from hflow.store import locate, sha256_of
from hflow.units import format_bytes, listed, plural

INDEX = re.compile(rf"meta/.*|.*\.(json|csv)|{CHECKSUMS}|{MANIFEST}")
"""The files that say what a set holds."""
SHA1_DIGITS = 40
FILES_PER_COMMIT, ATTEMPTS = 250, 5
MOST_FILES, MOST_IN_A_FOLDER = 100_000, 10_000
DATASET_CARD = "README.md"


@dataclass(repr=False)
class UploadReport:
    """What `upload` did to the repository at `url`, or after a `dry_run` what it would do.

    `sent` and `deleted` are paths in the repository, and `unchanged` counts the files that needed
    no upload. `notes` say what else was done, and `warnings` say what to check.
    """

    url: str
    dry_run: bool
    sent: list[str] = field(default_factory=list)
    deleted: list[str] = field(default_factory=list)
    """The paths that `prune` removed from the repository."""
    unchanged: int = 0
    size_bytes: int = 0
    """The total size of the files that were sent."""
    commit: str | None = None
    """The repository's latest commit."""
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        sent, deleted = ("Would send", "Would delete") if self.dry_run else ("Sent", "Deleted")
        lines = [
            f"{sent} {plural(len(self.sent), 'file')} ({format_bytes(self.size_bytes)}) "
            f"to {self.url}, which had {self.unchanged:,} already",
            *(listed(self.sent) if self.dry_run else ()),
        ]
        if self.deleted:
            lines += [f"{deleted} {plural(len(self.deleted), 'file')}", *listed(self.deleted)]
        return "\n".join([*lines, *self.notes, *(f"Warning: {each}" for each in self.warnings)])


class ExportFolder:
    def __init__(self, root: Path) -> None:
        if not root.is_dir():
            raise UsageError(f"{root} is not a folder. Give what `hflow export` wrote.")
        if (root / UNFINISHED).exists():
            raise UsageError(f"{root} holds an export that is under way, or was cut off")
        self.root = root
        self.paths = sorted(files_under(locate(root)), key=lambda p: (bool(INDEX.fullmatch(p)), p))
        """Relative, and in an order in which no index comes before what it lists."""
        if not self.paths:
            raise UsageError(f"{root} has no files. Give what `hflow export` wrote.")
        for path in (root / path for path in self.paths if Path(path).name in (MARKER, SECRET)):
            raise UsageError(
                f"{path.parent} is a workspace, which holds people's names and the secret of their "
                "pseudonyms. Upload what `hflow export` wrote."
            )
        self.sheets = sheets_among(self.paths)
        self._digests: dict[tuple[str, bool], str] = {}

    @property
    def lerobot_version(self) -> str | None:
        with suppress(OSError, ValueError, KeyError, TypeError):
            version = json.loads((self.root / INFO).read_bytes())["codebase_version"]
            return version if re.fullmatch(r"v\d+\.\d+", version) else None
        return None

    def differs(self, path: str, remote: RemoteFile | None) -> bool:
        file = self.root / path
        if remote is None or remote.size_bytes != file.stat().st_size:
            return True
        if (key := (path, remote.is_large)) not in self._digests:
            self._digests[key] = sha256_of(file) if remote.is_large else _git_id(file, remote)
        return self._digests[key] != remote.digest


def _git_id(file: Path, like: RemoteFile) -> str:
    data, kind = file.read_bytes(), "sha1" if len(like.digest) == SHA1_DIGITS else "sha256"
    return hashlib.new(kind, b"blob %d\0%b" % (len(data), data)).hexdigest()


@dataclass
class UploadPlan:
    changes: list[Change] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def upload(
    folder: ExportFolder, repository: HubRepository, *, dry_run: bool, public: bool, prune: bool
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
    report.warnings += plan.warnings + _crowding(folder.paths)
    return report


def _plan(
    folder: ExportFolder, repository: HubRepository, remote: RemoteTree, prune: bool
) -> UploadPlan:
    plan, sheets = UploadPlan(), folder.sheets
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
    if {INCREMENT, WITHDRAW} <= {*folder.paths} and not sheets:
        _require_to_replace_nothing(plan, folder, remote)
    return plan


def _require_to_replace_nothing(plan: UploadPlan, folder: ExportFolder, remote: RemoteTree) -> None:
    for path in (path for path, _ in plan.changes if path in remote.files and path != DATASET_CARD):
        raise UsageError(
            f"{folder.root} is an increment, whose indexes list only its own episodes, and it "
            f"would replace or delete the repository's {path}. Give it a repository of its own. "
            "Or upload a whole export with --prune, which also sends only the files that differ."
        )


def _merge_sheet(
    plan: UploadPlan, folder: ExportFolder, path: str, repository: HubRepository, remote: RemoteTree
) -> None:
    theirs = repository.read(path, remote.commit) if path in remote.files else None
    if merged := merge_sheets(folder.root / path, path, theirs):
        plan.changes.append((path, merged.data))
        plan.notes += merged.notes


def _carry_out(plan: UploadPlan, repository: HubRepository, report: UploadReport) -> None:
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


def _crowding(paths: list[str]) -> list[str]:
    """Where the folder has more files than the Hub advises."""
    warnings = []
    if len(paths) > MOST_FILES:
        warnings.append(f"the Hub advises under {MOST_FILES:,} files, and this is {len(paths):,}")
    ((fullest, count),) = Counter(path.rpartition("/")[0] for path in paths).most_common(1)
    if count > MOST_IN_A_FOLDER:
        warnings.append(
            f"the Hub takes {MOST_IN_A_FOLDER:,} files in a folder, and {fullest}/ has {count:,}"
        )
    remedy = "Export fewer episodes to each repository, or as lerobot or rlds, which join them"
    return [f"{warning}. {remedy}" for warning in warnings]


def _visibility(repository: HubRepository, remote: RemoteTree, public: bool) -> list[str]:
    if remote.commit is None and not repository.has_token:
        return ["There is no token, so a private repository looks like none."]
    if remote.commit is None:
        return [f"The repository is new, and {'public' if public else 'private'}."]
    if public != remote.is_public:
        return [f"The repository stays {'public' if remote.is_public else 'private'}."]
    return []
