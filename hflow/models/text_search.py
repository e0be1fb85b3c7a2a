"""A vector for each moment of each camera, and one for a text, behind `hflow search`."""

import itertools
import os
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from hflow.episode import Episode
from hflow.errors import UsageError
from hflow.extras import needing
from hflow.models import embeddings, sampling
from hflow.models.weights import COMMIT, FOLDER, HubModel, ModelKind, Weights, quieten_hub
from hflow.steps import Evidence, Step, step
from hflow.store import local_path
from hflow.units import nanoseconds

if TYPE_CHECKING:
    from hflow.models.text_image_encoder import TextImageEncoder

DEFAULT_MODEL = "google/siglip-base-patch16-224"
DEFAULT_REVISION = "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed"
TOKENIZER_FILES = (
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("spiece.model", "tokenizer.model", "vocab.json", "merges.txt"),
)
TEXT_IMAGE_MODELS = ModelKind(
    DEFAULT_MODEL, DEFAULT_REVISION, (*embeddings.FILES, *TOKENIZER_FILES)
)
FOLDER_VARIABLE = "HFLOW_SEARCH_MODEL"


def moments(
    model: str | os.PathLike[str] = DEFAULT_MODEL,
    *,
    revision: str | None = None,
    every_s: float = 2.0,
    cameras: sampling.Cameras = "*",
    device: str | None = None,
) -> Step:
    """Make a step that lets `Workspace.search` find moments of the `cameras` by text.

    A moment lasts `every_s`, and a text-image model gives a vector for its first frame.
    `model`, `revision` and `device` are as for `embedding`.
    """
    sampling.require_durations(every_s=every_s)
    weights = TEXT_IMAGE_MODELS.weights(model, revision)
    return step(
        "enrich",
        version=1,
        name="moments",
        model=str(weights),
        parameters={"every_s": every_s, "cameras": sampling.patterns_of(cameras)},
        setup={"encoder": EncoderLoader(weights, device)},
    )(_embed_moments)


def _embed_moments(
    episode: Episode, encoder: "TextImageEncoder", *, every_s: float, cameras: sampling.Cameras
) -> Evidence:
    if not (topics := sampling.cameras_of(episode, cameras)):
        return Evidence.not_measurable(sampling.NO_CAMERA)
    evidence = Evidence()
    for topic in topics:
        ends_ns = sampling.periods(episode.log_times(topic), nanoseconds(every_s))
        frames, timed = itertools.tee(sampling.frames_of(episode, topic, np.array([*ends_ns])))
        vectors = encoder.encode(frame.array for frame in frames)
        for vector, frame in zip(vectors, timed, strict=True):
            span = frame.time_ns, ends_ns[frame.time_ns]
            evidence.add_moment_embedding("moment", vector, topic, *span)
    return evidence if evidence.moment_embeddings else Evidence.not_measurable(sampling.NO_FRAME)


@dataclass(frozen=True)
class EncoderLoader:
    """Equal ones are called once in a worker, so steps share a model."""

    weights: Weights
    device: str | None

    def __call__(self) -> "TextImageEncoder":
        encoder_class = _encoder_class("the step moments")
        encoder_class.share_the_cores()
        return encoder_class(self.weights.fetch(), self.device)


def embed_text(text: str, model: str, folder: str | os.PathLike[str] | None) -> list[float]:
    """A vector of length 1, from the model and revision that a step's `model` names."""
    vector = _text_encoder(_weights_named(model, folder)).encode_text(text)
    return list((vector / np.linalg.norm(vector)).tolist())


def _weights_named(model: str, folder: str | os.PathLike[str] | None) -> Weights:
    name, _, revision = model.rpartition("@")
    if name == FOLDER:
        if not (folder := folder or os.environ.get(FOLDER_VARIABLE)):
            raise UsageError(
                "the stored vectors are from a model in a folder, and a search needs that model. "
                f"Name its folder with --model (model=), or in ${FOLDER_VARIABLE}."
            )
        return TEXT_IMAGE_MODELS.weights(local_path(folder), revision)
    if not (name and COMMIT.fullmatch(revision)):
        raise UsageError(
            f"the stored vectors are from the model {model!r}, which is no commit on Hugging Face "
            "and cannot be loaded. Make them with hflow.models.moments()."
        )
    if folder:
        raise UsageError(
            f"the stored vectors are from {model} on Hugging Face, and a folder cannot stand in "
            "for it. Leave out --model (model=)."
        )
    return HubModel(name, revision, TEXT_IMAGE_MODELS)


@lru_cache(1)
def _text_encoder(weights: Weights) -> "TextImageEncoder":
    """On the CPU, since one text takes less time there than a move to a GPU would."""
    encoder_class = _encoder_class("a search")
    if isinstance(weights, HubModel):
        return encoder_class(weights.fetch(), "cpu")
    if (found := weights.kind.revision_in(weights.path)) != weights.revision:
        raise UsageError(
            f"{weights.path} holds revision {found} of a model, but the stored vectors are from "
            f"revision {weights.revision}. Give the folder that the step was given."
        )
    return encoder_class(weights.path, "cpu")


def _encoder_class(purpose: str) -> "type[TextImageEncoder]":
    quieten_hub()
    with needing("embeddings", purpose):
        from hflow.models.text_image_encoder import TextImageEncoder
    return TextImageEncoder
