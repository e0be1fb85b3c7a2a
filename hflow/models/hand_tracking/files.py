"""MediaPipe's two hand models, read from a folder. None of MediaPipe's code is run."""

import hashlib
import shlex
import zipfile
import zlib
from pathlib import Path

from hflow.errors import UsageError
from hflow.models.loading import require_revision, revision_of

PUBLISHED = {
    "palm_detection_full.tflite": (
        "1b14e9422c6ad006cde6581a46c8b90dd573c07ab7f3934b5589e7cea3f89a54"
    ),
    "hand_landmark_full.tflite": (
        "11c272b891e1a99ab034208e23937a8008388cf11ed2a9d776ed3d01d0ba00e3"
    ),
}
PUBLISHED_REVISION = revision_of(PUBLISHED)
WHEEL = "mediapipe-0.10.21-*.whl"
DOWNLOAD = (
    "pip download mediapipe==0.10.21 --no-deps --python-version 3.11 "
    "--platform manylinux_2_28_x86_64 --dest"
)


def read_models(folder: Path, revision: str) -> list[bytes]:
    """The palm model and the landmark model."""
    models = {name: _read(folder, name) for name in PUBLISHED}
    checksums = {name: hashlib.sha256(data).hexdigest() for name, data in models.items()}
    require_revision(folder, revision_of(checksums), revision)
    return list(models.values())


def _read(folder: Path, name: str) -> bytes:
    if (folder / name).is_file():
        return (folder / name).read_bytes()
    for path in sorted(folder.glob(WHEEL)):
        try:
            with zipfile.ZipFile(path) as wheel:
                return wheel.read(f"mediapipe/modules/{name.removesuffix('_full.tflite')}/{name}")
        except (zipfile.BadZipFile, zlib.error, KeyError):
            raise UsageError(f"{path} is damaged. Remove it, and download it again.") from None
    raise UsageError(
        f"{folder} has neither {name} nor the wheel that carries it. "
        f"Get that from its publisher with: {DOWNLOAD} {shlex.quote(str(folder))}"
    )
