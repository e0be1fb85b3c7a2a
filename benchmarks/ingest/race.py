"""Speed, size and picture quality of ingest, beside the peer's.

    python benchmarks/ingest/race.py [--footage CLIP...] [--peer PYTHON] [--look noisy dim 720p]
    python benchmarks/ingest/race.py --recordings FOLDER [--peer PYTHON]

Quality is of the luma of every seventh frame, against the source's own. SSIM is over 8x8 blocks.
"""

import itertools
import shutil
import tempfile
from pathlib import Path

import numpy as np
import racers
import recordings

import hflow

EVERY = 7
LUMA = np.array([0.299, 0.587, 0.114], np.float32)
STEADIERS = (0.01 * 255) ** 2, (0.03 * 255) ** 2


def similarity(one: np.ndarray, other: np.ndarray) -> float:
    rows, columns = (side // 8 for side in one.shape)
    a, b = (
        luma[: 8 * rows, : 8 * columns].reshape(rows, 8, columns, 8).swapaxes(1, 2).reshape(-1, 64)
        for luma in (one, other)
    )
    mean_a, mean_b = a.mean(1), b.mean(1)
    covariance = ((a - mean_a[:, None]) * (b - mean_b[:, None])).mean(1)
    level = (2 * mean_a * mean_b + STEADIERS[0]) / (mean_a**2 + mean_b**2 + STEADIERS[0])
    texture = (2 * covariance + STEADIERS[1]) / (a.var(1) + b.var(1) + STEADIERS[1])
    return float((level * texture).mean())


def quality(lap: racers.Lap) -> tuple[int, float, float]:
    """Bytes of video, PSNR and SSIM."""
    size, errors, similarities = 0, [], []
    for source, canonical in lap.outputs.items():
        with hflow.Episode.open(source) as before, hflow.Episode.open(canonical) as after:
            for camera in before.cameras:
                size += sum(map(len, after.payloads(camera)))
                pairs = zip(before.frames(camera), after.frames(camera), strict=True)
                for pair in itertools.islice(pairs, 0, None, EVERY):
                    one, other = (frame.array @ LUMA for frame in pair)
                    errors.append(np.square(one - other).mean())
                    similarities.append(similarity(one, other))
    with np.errstate(divide="ignore"):  # rewrapped video has no error
        return size, 10 * np.log10(255**2 / np.mean(errors)), float(np.mean(similarities))


def race(folder: Path, arguments) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        laps = {
            preset: racers.ours(folder, Path(scratch, preset), arguments.j, preset)
            for preset in arguments.preset
        }
        if arguments.peer:
            laps["peer"] = racers.peer(arguments.peer, folder, Path(scratch, "peer"), arguments.j)
        qualities = {name: quality(lap) for name, lap in laps.items()}
    for name, (size, psnr, ssim) in qualities.items():
        line = f"{name:6}{laps[name]}{size / 1e6:7.1f} MB{psnr:7.2f} dB  SSIM {ssim:.4f}"
        if arguments.peer and name != "peer":
            their_size, their_psnr, their_ssim = qualities["peer"]
            line += f"  {laps['peer'].wall_s / laps[name].wall_s:.1f}x, {size / their_size:.0%}"
            if np.isfinite(psnr):
                line += f", {psnr - their_psnr:+.2f} dB, {ssim - their_ssim:+.4f}"
        print(line)


def main() -> None:
    parser = recordings.parser(__doc__)
    parser.add_argument("--recordings", type=Path, help="a folder of MCAP files of your own")
    parser.add_argument("--peer", help="the Python of the peer's environment")
    parser.add_argument("--look", nargs="+", choices=recordings.LOOKS, default=["plain"])
    parser.add_argument("--codec", choices=["jpeg", "h264"], default="jpeg")
    parser.add_argument("--preset", nargs="+", choices=["fast", "small"], default=["fast"])
    parser.add_argument("--episodes", type=int, default=4)
    parser.add_argument("--seconds", type=int, default=20)
    parser.add_argument("-j", type=int, default=2, help="workers")
    arguments = parser.parse_args()
    if arguments.peer and not shutil.which(arguments.peer):
        parser.error(f"{arguments.peer} is not a program. Give the peer's Python.")
    if arguments.recordings:
        if not any(arguments.recordings.glob("*.mcap")):
            parser.error(f"{arguments.recordings} holds no MCAP files. corpus.py makes some.")
        return race(arguments.recordings, arguments)
    for look in arguments.look:
        recipe = {"seconds": arguments.seconds, "codec": arguments.codec}
        folder = recordings.corpus(
            arguments, arguments.episodes, look=recordings.LOOKS[look], **recipe
        )
        print(f"{look} {arguments.codec}")
        race(folder, arguments)
    return None


if __name__ == "__main__":
    main()
