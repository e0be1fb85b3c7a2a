"""How well the step `faces` covers faces, and what it costs.

    python benchmarks/faces.py FACES FOOTAGE MODELS [--only PART ...] [--confidence C ...]

FACES is a folder of clips that each show one person, FOOTAGE one of MP4 clips without faces, and
MODELS the step's folder. The judge is MTCNN, which shares nothing with the step's detectors:

    pip install torch torchvision tqdm requests 'opencv-python-headless<5'
    pip install --no-deps facenet-pytorch

delivered  The judge, and then OpenCV's cascade, look at every frame of FACES, and of their export
           with the faces covered.
           --keep FOLDER saves some delivered frames, and each in which it finds a face.
hard       Every second clip is shrunk, turned and moved, so that the face's place is known.
           A frame counts if the stored boxes cover all of the face that is in the picture.
false      What is covered in the first seconds of each clip of FOOTAGE.
"""

import argparse
import dataclasses
import functools
import itertools
import math
import tempfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

import av
import cv2
import numpy as np
import pyarrow.parquet as pq
from facenet_pytorch import MTCNN
from models import Stopwatch, cut, length_s, with_steps
from PIL import Image

import hflow
from hflow import models

FPS = 30
FOOTAGE_S = 15
JUDGE_CONFIDENCE = 0.9
GREY = 128, 128, 128
EXPOSURE_STEPS = 5
"""Moving pictures are the mean of this many, over half of a frame's time."""

judge = functools.cache(functools.partial(MTCNN, select_largest=False))
cascade = functools.cache(
    lambda: cv2.CascadeClassifier(f"{cv2.data.haarcascades}haarcascade_frontalface_default.xml")
)


def faces_in(picture: Image.Image) -> list[np.ndarray]:
    """Left, top, right and bottom, the surest first."""
    boxes, scores = judge().detect(picture)
    return [] if boxes is None else list(boxes[scores >= JUDGE_CONFIDENCE].astype(float))


def faces_by_cascade(picture: Image.Image) -> list[np.ndarray]:
    boxes = cascade().detectMultiScale(np.array(picture.convert("L")), 1.1, 5, minSize=(24, 24))
    return [np.array([x, y, x + width, y + height]) for x, y, width, height in boxes]


def pictures_of(clip: Path) -> Iterator[Image.Image]:
    with av.open(clip) as container:
        yield from (frame.to_image() for frame in container.decode(video=0))


class RememberingFinder:
    """Spares the detectors the same pictures at each further confidence."""

    def __init__(self, load: Callable) -> None:
        self._finder, self._found = load(), {}

    def find(self, picture: np.ndarray, smallest_px: int) -> list:
        if (key := zlib.crc32(picture.tobytes())) not in self._found:
            self._found[key] = self._finder.find(picture, smallest_px)
        return self._found[key]


def searches(options: argparse.Namespace, clips: Path, folder: Path) -> Iterator[hflow.Workspace]:
    """The workspace, after a run with each confidence."""
    finder = RememberingFinder(models.faces(options.models).setup["finder"])
    watch, workspace = Stopwatch(), hflow.Workspace(folder / "workspace")
    for confidence in options.confidence:
        step = models.faces(options.models, confidence=confidence)
        step = dataclasses.replace(step, setup={"finder": lambda: finder})
        assert workspace.run(clips, with_steps(watch.around(step)), workers=0).succeeded
        if confidence == options.confidence[0]:
            [(all_s,)] = workspace.sql("SELECT sum(duration_s) FROM episodes").fetchall()
            print(f"  {sum(watch.cpu_s['faces']) / all_s:.2f} CPU s for each of {all_s:.0f} s")
        print(f"  confidence {confidence}")
        yield workspace


def masks(workspace: hflow.Workspace) -> Iterator[tuple[str, Iterator[np.ndarray]]]:
    """For each clip, which pixels of each frame are in a stored box."""

    def of(uri: str, boxes: list[dict]) -> Iterator[np.ndarray]:
        with hflow.Episode.open(uri) as episode:
            (camera,) = episode.cameras
            shape = next(episode.frames(camera)).array.shape[:2]
            for time_ns in episode.log_times(camera):
                mask = np.zeros(shape, bool)
                for box in (box for box in boxes if box["start_ns"] <= time_ns < box["end_ns"]):
                    rows = slice(int(box["top_px"]), math.ceil(box["bottom_px"]))
                    mask[rows, int(box["left_px"]) : math.ceil(box["right_px"])] = True
                yield mask

    query = """
        SELECT parse_filename(source_uri, true), episodes.uri, artifacts.uri
        FROM episodes JOIN artifacts USING (episode_id) WHERE step = 'faces' ORDER BY 1"""
    for clip, uri, boxes in workspace.sql(query).fetchall():
        yield clip, of(uri, pq.read_table(boxes).to_pylist())


def delivered(options: argparse.Namespace, folder: Path) -> None:
    workspace = next(searches(options, options.faces, folder))
    workspace.curate("all", "SELECT episode_id FROM episodes")
    redaction = hflow.Redaction(cover=["face"])
    workspace.export("all", folder / "delivery", to="mcap", redaction=redaction)
    for name, find in ("MTCNN", faces_in), ("OpenCV's cascade", faces_by_cascade):
        found = [bool(find(p)) for clip in options.faces.iterdir() for p in pictures_of(clip)]
        print(f"{name}, source: a face in {sum(found)} of {len(found)} frames")
        found = list(judged(folder / "delivery", find, options.keep))
        print(f"{name}, delivered: a face in {sum(found)} of {len(found)} frames")


def judged(delivery: Path, find: Callable, keep: Path | None) -> Iterator[bool]:
    for path in sorted(delivery.rglob("*.mcap")):
        with hflow.Episode.open(path) as episode:
            for number, frame in enumerate(episode.frames(*episode.cameras)):
                if boxes := find(picture := Image.fromarray(frame.array)):
                    print(f"  {path.stem}, frame {number}: {np.round(boxes).tolist()}")
                if keep and (boxes or number % 20 == 0):
                    keep.mkdir(exist_ok=True)
                    picture.save(keep / f"{path.stem}_{number:03}.png")
                yield bool(boxes)


@dataclasses.dataclass(frozen=True)
class Scene:
    """A clip, placed in a grey picture so that its face has some height, tilt and path."""

    height_px: float = 70
    degrees: float = 0
    size: tuple[int, int] = (640, 480)
    x_at: Callable[[float], float] | None = None
    """The face's place at a time in seconds. Without it, each clip gets a place by chance."""

    def frames(self, source: list, seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each with the corners of its face."""
        usual = np.median([box for _, box in source], axis=0).reshape(2, 2)
        scale, angle = self.height_px / np.ptp(usual[:, 1]), math.radians(self.degrees)
        turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
        x, y = np.random.default_rng(seed).uniform(0.2, 0.8, 2) * self.size
        for number, (picture, box) in enumerate(source):
            small = picture.resize([round(side * scale) for side in picture.size], Image.LANCZOS)
            moments = (number + np.linspace(-0.25, 0.25, EXPOSURE_STEPS)) / FPS
            places = [(self.x_at(s), y) for s in moments] if self.x_at else [(x, y)]
            layers = []
            for place in places:
                back = np.column_stack([turn.T, usual.mean(axis=0) * scale - turn.T @ place])
                moved = small.transform(
                    self.size, Image.AFFINE, back.ravel(), Image.BILINEAR, fillcolor=GREY
                )
                layers.append(np.asarray(moved))
            corners = np.array(list(itertools.product(box[::2], box[1::2]))) - usual.mean(axis=0)
            whole = layers[0] if len(layers) == 1 else np.mean(layers, 0, "f4").astype(np.uint8)
            yield whole, corners * scale @ turn.T + places[len(places) // 2]


def swinging(px_per_s: float) -> Scene:
    """From side to side, with this top speed."""
    return Scene(x_at=lambda s: 320 + 240 * math.sin(s * px_per_s / 240))


def crossing(px_per_s: float) -> Scene:
    """In at one side, and out at the other."""
    return Scene(x_at=lambda s: 320 + px_per_s * (s - 0.75))


SCENES = {
    **{f"{px} px high in 1280x720": Scene(px, size=(1280, 720)) for px in (12, 16, 24)},
    "400 px high": Scene(400),
    **{f"tilted by {degrees} degrees": Scene(degrees=degrees) for degrees in (45, 90, 180)},
    **{f"swinging at {speed} px per s": swinging(speed) for speed in (500, 1500)},
    **{f"crossing at {speed} px per s": crossing(speed) for speed in (500, 1500)},
}
SCENE_FRAMES = 45


def with_faces(clip: Path) -> list[tuple[Image.Image, np.ndarray]]:
    """The judge's highest face in each frame, or its last one where a hand hides the face."""
    frames = []
    for picture in itertools.islice(pictures_of(clip), SCENE_FRAMES):
        boxes = faces_in(picture) or [frames[-1][1]]
        frames.append((picture, min(boxes, key=lambda box: box[1])))
    return frames


def write(path: Path, size: tuple[int, int], frames: Iterator[tuple]) -> list[np.ndarray]:
    places = []
    with av.open(path, "w") as container:
        options = {"preset": "veryfast", "bf": "0"}
        stream = container.add_stream("libx264", FPS, options, width=size[0], height=size[1])
        for picture, corners in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
            places.append(corners)
        container.mux(stream.encode())
    return places


def hard(options: argparse.Namespace, folder: Path) -> None:
    sources = {clip.stem: with_faces(clip) for clip in sorted(options.faces.iterdir())[::2]}
    for name, scene in SCENES.items():
        (clips := folder / name / "clips").mkdir(parents=True)
        places = {
            clip: write(clips / f"{clip}.mp4", scene.size, scene.frames(source, seed))
            for seed, (clip, source) in enumerate(sources.items())
        }
        print(name)
        for workspace in searches(options, clips, folder / name):
            covered = [
                face.all()
                for clip, each in masks(workspace)
                for face in map(part_of, each, places[clip])
                if face.size
            ]
            print(f"    {sum(covered)} of {len(covered)} frames")


def part_of(mask: np.ndarray, corners: np.ndarray) -> np.ndarray:
    edges = np.array([corners.min(axis=0), corners.max(axis=0)])
    (left, top), (right, bottom) = edges.clip(min=0).round().astype(int)
    return mask[top:bottom, left:right]


def false(options: argparse.Namespace, folder: Path) -> None:
    clips = sorted(options.footage.glob("*.mp4"))
    cuts = [(clip.name, 0, min(FOOTAGE_S, length_s(clip)), clip.stem, "no") for clip in clips]
    for workspace in searches(options, cut(options.footage, folder, cuts), folder):
        shares = {clip: np.array([m.mean() for m in each]) for clip, each in masks(workspace)}
        for clip, share in ({"all": np.concatenate([*shares.values()])} | shares).items():
            boxed = f"a box in {np.mean(share > 0):.1%} of {len(share)} frames"
            print(f"    {clip}: {boxed}, over {share.mean():.1%} of all pixels")


def main() -> None:
    parts = {part.__name__: part for part in (delivered, hard, false)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in ("faces", "footage", "models"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--confidence", nargs="+", type=float, default=[0.65, 0.75])
    parser.add_argument("--keep", type=Path)
    options = parser.parse_args()
    for name in options.only:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](options, Path(folder))


if __name__ == "__main__":
    main()
