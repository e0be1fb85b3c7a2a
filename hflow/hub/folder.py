"""An export's files, and whether the Hub has them already."""

import hashlib
import json
import re
from contextlib import suppress
from pathlib import Path

from hflow.catalog.layout import MARKER, SECRET
from hflow.checks.datahive.profile import PROFILE_FILE
from hflow.errors import UsageError
from hflow.exporters.delivery.layout import CHECKSUMS, MANIFEST
from hflow.exporters.delivery.verification import files_under
from hflow.exporters.staging import UNFINISHED
from hflow.hub.repository import RemoteFile
from hflow.importers.datahive.sheet import TRIALS
from hflow.store import locate, sha256_of

INDEX = re.compile(rf"meta/.*|.*\.(json|csv)|{CHECKSUMS}|{MANIFEST}")
"""The files that say what a set holds."""
SHA1_DIGITS = 40


class Folder:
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
        self._digests: dict[tuple[str, bool], str] = {}

    @property
    def sheets(self) -> list[str]:
        """Each session's trials.csv, if this is a DataHive tree."""
        is_datahive = PROFILE_FILE in self.paths
        return [path for path in self.paths if is_datahive and path.partition("/")[2] == TRIALS]

    @property
    def lerobot_version(self) -> str | None:
        with suppress(OSError, ValueError, KeyError, TypeError):
            version = json.loads((self.root / "meta/info.json").read_bytes())["codebase_version"]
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
