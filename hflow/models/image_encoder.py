"""An image model from Transformers, run by PyTorch. Only what runs a model imports this.

A model's own summary of a picture is trained to ignore framing, so a moved camera hardly shows in
it. Here its features are averaged in each cell of a grid, and the cells are added up, each with
fixed random signs. That keeps the vector short, and two are alike if their cells are alike.
"""

import hashlib
import itertools
import json
import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from hflow.errors import UsageError
from hflow.models.loading import first_line

BATCH, GRID = 8, 4
DEFAULT_SIDE_PX = 224


class PictureModel:
    """A model on its device, and pictures in the form that it takes."""

    def __init__(self, folder: Path, device: str | None) -> None:
        self._device = device or torch.accelerator.current_accelerator(True) or "cpu"
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            settings = json.loads((folder / "preprocessor_config.json").read_text())
            model, loading = transformers.AutoModel.from_pretrained(
                folder,
                dtype=torch.float32,
                use_safetensors=True,
                trust_remote_code=False,
                local_files_only=True,
                output_loading_info=True,
            )
        except Exception as error:  # each library under Transformers has errors of its own
            raise UsageError(
                f"{folder} holds no image model that can be loaded ({first_line(error)}). "
                "Download it again, or choose another."
            ) from None
        # Weights that a checkpoint lacks are made up at random, and differ in each worker.
        if missing := sorted(n for n in loading["missing_keys"] if not n.startswith("pooler.")):
            raise UsageError(f"{folder} lacks the weights {missing[0]}. Download the model again.")
        try:
            self._model = self._part_used(model).to(self._device).eval()
        except (AssertionError, RuntimeError) as error:
            raise UsageError(
                f"PyTorch cannot put the model on the device {self._device} ({first_line(error)}). "
                'Give the step another, such as device="cpu".'
            ) from None
        self._side_px = _side_px(settings.get("crop_size") or settings.get("size"))
        self._mean, self._spread = (
            255 * torch.tensor(settings.get(name, 0.5), device=self._device).reshape(-1, 1, 1)
            for name in ("image_mean", "image_std")
        )

    @staticmethod
    def share_the_cores() -> None:
        """For a worker, since there is one for each core."""
        if "OMP_NUM_THREADS" not in os.environ:
            torch.set_num_threads(1)

    def _part_used(self, model: "torch.nn.Module") -> "torch.nn.Module":
        return model

    def _batches(self, pictures: Iterable[NDArray[np.uint8]]) -> Iterator["torch.Tensor"]:
        squares = map(self._square, pictures)
        while batch := list(itertools.islice(squares, BATCH)):
            yield (torch.cat(batch).to(self._device) - self._mean) / self._spread

    def _square(self, picture: NDArray[np.uint8]) -> "torch.Tensor":
        """Squeezed and not cropped, since the edges are where a moved camera shows."""
        pixels = torch.tensor(picture).permute(2, 0, 1)[None]
        size = self._side_px, self._side_px
        return torch.nn.functional.interpolate(pixels, size, mode="bicubic", antialias=True)


class ImageEncoder(PictureModel):
    def encode(self, pictures: Iterable[NDArray[np.uint8]]) -> Iterator[NDArray[np.float32]]:
        """A vector of length 1 for each RGB picture."""
        for pixels in self._batches(pictures):
            with torch.inference_mode():
                features = self._model(pixel_values=pixels).last_hidden_state.cpu()
            yield from map(_vector_of, features)

    def _part_used(self, model: "torch.nn.Module") -> "torch.nn.Module":
        return getattr(model, "vision_model", model)


def _vector_of(features: "torch.Tensor") -> NDArray[np.float32]:
    if features.ndim == 2:  # a transformer's patches, row by row, after a few other tokens
        side = math.isqrt(len(features))
        features = features[-(side**2) :].T.reshape(-1, side, side)
    cells = torch.nn.functional.adaptive_avg_pool2d(features, GRID).flatten(1).numpy()
    random = np.frombuffer(hashlib.shake_128(b"cells").digest(cells.size), np.int8)
    vector = np.where(random.reshape(cells.shape) < 0, -cells, cells).sum(axis=1)
    return np.asarray(vector / np.linalg.norm(vector), np.float32)


def _side_px(size: int | dict[str, int] | None) -> int:
    side = size.get("height") or size.get("shortest_edge") if isinstance(size, dict) else size
    return side or DEFAULT_SIDE_PX
