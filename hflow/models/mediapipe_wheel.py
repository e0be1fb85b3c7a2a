"""MediaPipe's models, read from a folder. None of MediaPipe's code is run."""

import hashlib
import shlex
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from hflow.errors import UsageError
from hflow.models.loading import require_revision, revision_of

WHEEL = "mediapipe-0.10.21-*.whl"
DOWNLOAD = (
    "pip download mediapipe==0.10.21 --no-deps --python-version 3.11 "
    "--platform manylinux_2_28_x86_64 --dest"
)


@dataclass(frozen=True)
class PublishedModels:
    """The models of one step."""

    checksums: Mapping[str, str]
    """Each file's SHA-256, by its path below mediapipe/modules in the wheel."""

    @property
    def names(self) -> list[str]:
        return [PurePosixPath(path).name for path in self.checksums]

    @property
    def revision(self) -> str:
        return revision_of(dict(zip(self.names, self.checksums.values(), strict=True)))

    def read(self, folder: Path, revision: str) -> list[bytes]:
        """From loose files, or else from the wheel."""
        models = [_read(folder, PurePosixPath(path)) for path in self.checksums]
        found = (hashlib.sha256(data).hexdigest() for data in models)
        require_revision(folder, revision_of(dict(zip(self.names, found, strict=True))), revision)
        return models


HANDS = PublishedModels(
    {
        "palm_detection/palm_detection_full.tflite": (
            "1b14e9422c6ad006cde6581a46c8b90dd573c07ab7f3934b5589e7cea3f89a54"
        ),
        "hand_landmark/hand_landmark_full.tflite": (
            "11c272b891e1a99ab034208e23937a8008388cf11ed2a9d776ed3d01d0ba00e3"
        ),
    }
)
FACES = PublishedModels(
    {
        "face_detection/face_detection_full_range_sparse.tflite": (
            "2c3728e6da56f21e21a320433396fb06d40d9088f2247c05e5635a688d45dfe1"
        ),
        "face_detection/face_detection_short_range.tflite": (
            "bbff11cebd1eb27a1e004cae0b0e63ec8c551cbf34a4451148b4908b8db3eca8"
        ),
    }
)


def _read(folder: Path, member: PurePosixPath) -> bytes:
    if (folder / member.name).is_file():
        return (folder / member.name).read_bytes()
    for path in sorted(folder.glob(WHEEL)):
        try:
            with zipfile.ZipFile(path) as wheel:
                return wheel.read(f"mediapipe/modules/{member}")
        except (zipfile.BadZipFile, zlib.error, KeyError):
            raise UsageError(f"{path} is damaged. Remove it, and download it again.") from None
    raise UsageError(
        f"{folder} has neither {member.name} nor the wheel that carries it. "
        f"Get that from its publisher with: {DOWNLOAD} {shlex.quote(str(folder))}"
    )
