"""Where a model of Transformers comes from: a commit on Hugging Face, or a folder."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from hflow.errors import HflowError, PipelineError, UsageError
from hflow.models.loading import first_line, require_revision, revision_of
from hflow.store import local_path, sha256_of

FOLDER = "folder"
"""Stands for the name of a model in a folder, whose path is no part of a step's key."""
COMMIT = re.compile(r"[0-9a-f]{40}")


@dataclass(frozen=True)
class ModelKind:
    """The models that one step takes."""

    default_name: str
    default_commit: str
    files: tuple[str, ...]
    """Patterns for all that is read of a model. No code and no pickle is among them."""

    def weights(self, model: str | os.PathLike[str], revision: str | None) -> "Weights":
        """A folder is a `Path`, or text that starts with "/", "." or "~"."""
        if not isinstance(model, str) or model.startswith(("/", ".", "~")):
            folder = local_path(model)
            return ModelFolder(folder, revision or self.revision_in(folder), self)
        commit = revision or (self.default_commit if model == self.default_name else "")
        if not COMMIT.fullmatch(commit):
            raise PipelineError(
                f"{model} needs revision=, the 40 hex digits of one of its commits on Hugging "
                f"Face, since a branch or tag can move. If it is a folder, write './{model}'."
            )
        return HubModel(model, commit, self)

    def revision_in(self, folder: Path) -> str:
        files = [path for pattern in self.files for path in folder.glob(pattern)]
        if not any(path.suffix == ".safetensors" for path in files):
            raise UsageError(
                f"{folder} has no model.safetensors. Give a folder that a model was downloaded "
                f"to, as with: hf download {self.default_name} --local-dir FOLDER"
            )
        return revision_of({path.name: sha256_of(path) for path in files})


@dataclass(frozen=True)
class ModelFolder:
    path: Path
    revision: str
    kind: ModelKind

    def __str__(self) -> str:
        return f"{FOLDER}@{self.revision}"

    def fetch(self) -> Path:
        require_revision(self.path, self.kind.revision_in(self.path), self.revision)
        return self.path


@dataclass(frozen=True)
class HubModel:
    name: str
    commit: str
    kind: ModelKind

    def __str__(self) -> str:
        return f"{self.name}@{self.commit}"

    def fetch(self) -> Path:
        """A commit that is in Hugging Face's cache is taken from there."""
        from huggingface_hub import snapshot_download

        files = [*self.kind.files]
        try:
            return Path(snapshot_download(self.name, revision=self.commit, allow_patterns=files))
        except (OSError, ValueError) as error:
            raise HflowError(
                f"{self} cannot be fetched from Hugging Face ({first_line(error)}). Check its "
                "name and revision, or download it elsewhere and give its folder."
            ) from None


Weights = ModelFolder | HubModel


def quieten_hub() -> None:
    """Hugging Face's client reads these when it is first imported."""
    for setting in ("HF_HUB_DISABLE_TELEMETRY", "HF_HUB_DISABLE_PROGRESS_BARS"):
        os.environ.setdefault(setting, "1")
