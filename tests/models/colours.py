"""A text-image model that knows three colours, so that a search runs without PyTorch.

It takes the place of the module that runs Transformers, and of nothing else.
"""

import sys

import av
import numpy as np
import pytest

import hflow
from hflow import models

COLOURS = "red", "green", "blue"
CLIPS = {
    "sunset": ("paint", [(0, 0, 250), (250, 60, 0), (250, 0, 0), (0, 0, 250)]),
    "meadow": ("mow", [(0, 250, 0), (0, 250, 0), (120, 200, 0)]),
    "sea": ("paint", [(0, 60, 250), (0, 0, 250)]),
}
"""Each has a task, and a colour for each second."""
FPS = 5


class TextImageEncoder:
    def __init__(self, folder, device):
        self._words = (folder / "vocab.json").read_text().split()

    @staticmethod
    def share_the_cores():
        pass

    def encode(self, pictures):
        return (picture.mean(axis=(0, 1)) for picture in pictures)

    def encode_text(self, text):
        return np.array([text.count(word) + 1e-3 for word in self._words])


def install(monkeypatch):
    monkeypatch.setitem(sys.modules, "hflow.models.text_image_encoder", sys.modules[__name__])


def install_for_good(folder):
    """In a process of its own, where any model from Hugging Face is then the one in `folder`."""
    import huggingface_hub

    install(pytest.MonkeyPatch())
    huggingface_hub.snapshot_download = lambda *_, **__: folder


def write_model(folder, words=COLOURS):
    folder.mkdir()
    (folder / "model.safetensors").write_bytes(b"weights")
    (folder / "vocab.json").write_text(" ".join(words))
    return folder


def write_clip(path, colours):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", FPS, width=64, height=48)
        for colour in np.repeat(np.array(colours, np.uint8), FPS, axis=0):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.tile(colour, (48, 64, 1)))))
        container.mux(stream.encode())
    return path


def pipeline(model):
    pipeline = hflow.Pipeline("test", defaults=False)
    pipeline.add(models.moments(model, every_s=1))
    return pipeline


def make_workspace(folder):
    """With the model in `folder / "model"`."""
    for name, (task, colours) in CLIPS.items():
        write_clip(folder / f"in/{task}/{name}.mp4", colours)
    workspace, steps = (
        hflow.Workspace(folder / "workspace"),
        pipeline(write_model(folder / "model")),
    )
    assert workspace.run(folder / "in", steps, workers=0, path_pattern="{task}/*").succeeded
    return workspace
