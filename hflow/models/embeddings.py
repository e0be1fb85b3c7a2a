"""A vector for how each camera's footage looks, behind `hflow similar` and the view `outliers`."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hflow.episode import Episode
from hflow.extras import needing
from hflow.models import sampling
from hflow.models.weights import ModelKind, Weights, quieten_hub
from hflow.steps import Evidence, Step, step

if TYPE_CHECKING:
    from hflow.models.image_encoder import ImageEncoder

DEFAULT_MODEL = "facebook/dinov2-small"
DEFAULT_REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"
FILES = ("config.json", "preprocessor_config.json", "model*.safetensors*")
IMAGE_MODELS = ModelKind(DEFAULT_MODEL, DEFAULT_REVISION, FILES)


def embedding(
    model: str | os.PathLike[str] = DEFAULT_MODEL,
    *,
    revision: str | None = None,
    frames: int = 8,
    cameras: sampling.Cameras = "*",
    device: str | None = None,
) -> Step:
    """Make a step that stores an image model's embedding of some `frames` of the `cameras`.

    `model` is a name on Hugging Face, whose `revision` is a commit, or a folder: a `Path`, or text
    that starts with "/", "." or "~". A folder is hashed now unless its `revision` is given.
    `device` is PyTorch's name for one, and by default a GPU if there is any.
    """
    sampling.require_counts(frames=frames)
    weights = IMAGE_MODELS.weights(model, revision)
    return step(
        "enrich",
        version=1,
        name="embedding",
        model=str(weights),
        parameters={"frames": frames, "cameras": sampling.patterns_of(cameras)},
        setup={"encoder": EncoderLoader(weights, device)},
    )(_embed)


def _embed(
    episode: Episode, encoder: "ImageEncoder", *, frames: int, cameras: sampling.Cameras
) -> Evidence:
    if not (topics := sampling.cameras_of(episode, cameras)):
        return Evidence.not_measurable(sampling.NO_CAMERA)
    evidence = Evidence()
    for topic in topics:
        times_ns = sampling.spread(episode.log_times(topic), frames)
        pictures = (frame.array for frame in sampling.frames_of(episode, topic, times_ns))
        if vectors := list(encoder.encode(pictures)):
            evidence.add_embedding("appearance", sum(vectors), topic)
    return evidence if evidence.embeddings else Evidence.not_measurable(sampling.NO_FRAME)


@dataclass(frozen=True)
class EncoderLoader:
    """Equal ones are called once in a worker, so steps share a model."""

    weights: Weights
    device: str | None

    def __call__(self) -> "ImageEncoder":
        quieten_hub()
        with needing("embeddings", "the step embedding"):
            from hflow.models.image_encoder import ImageEncoder
        ImageEncoder.share_the_cores()
        return ImageEncoder(self.weights.fetch(), self.device)
