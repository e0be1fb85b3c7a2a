"""How many altered copies of real footage are found, and how many different takes are confused.

python benchmarks/accuracy/duplicates.py FOOTAGE_FOLDER [JPEG_FOLDER ...]
"""

import itertools
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import duckdb
from footage import (
    H264,
    JPEG,
    Coding,
    Excerpt,
    clips_from_command_line,
    excerpts,
    h264,
    print_table,
    recorded,
    tally,
)

from hflow import Episode, testing
from hflow.catalog.duplicates import VIEWS
from hflow.checks.fingerprint import fingerprint

EXCERPT_S = 8
SIMULATED_TAKES = range(1000, 1200)


def unchanged(excerpt: Excerpt) -> Excerpt:
    return excerpt


def halved(excerpt: Excerpt) -> Excerpt:
    return excerpt.scaled(excerpt.width // 2)


def trimmed_to(length_s: float) -> Callable[[Excerpt], Excerpt]:
    def trimmed(excerpt: Excerpt) -> Excerpt:
        first = round(1.3 * excerpt.fps)
        return excerpt.take(slice(first, first + round(length_s * excerpt.fps)))

    return trimmed


def every_other_frame(excerpt: Excerpt) -> Excerpt:
    return replace(excerpt.take(slice(None, None, 2)), fps=excerpt.fps // 2)


COPIES: dict[str, tuple[Callable[[Excerpt], Excerpt], Coding]] = {
    "Re-encoded, CRF 23": (unchanged, H264),
    "Re-encoded, CRF 35": (unchanged, h264(crf=35)),
    "Half the size": (halved, H264),
    "Trimmed to 4 s": (trimmed_to(4), H264),
    "Half the size and trimmed to 6 s": (lambda whole: halved(trimmed_to(6)(whole)), H264),
    "Half the frame rate": (every_other_frame, H264),
}
ORIGINALS = {"JPEG": JPEG, "H.264": h264(crf=20)}


class Corpus:
    """Fingerprints by episode id, which is "<take>:<variant>"."""

    def __init__(self) -> None:
        self.takes: list[str] = []
        self._database = duckdb.connect(config={"threads": 1})
        self._database.execute(
            "CREATE TABLE fingerprints(episode_id TEXT, name TEXT, topic TEXT, hashes UBIGINT[])"
        )
        for name, query in VIEWS.items():
            self._database.execute(f"CREATE VIEW {name} AS {query}")

    def add(self, take: str, variant: str, episode: Episode) -> None:
        if take not in self.takes:
            self.takes.append(take)
        for (name, topic), hashes in fingerprint(episode).fingerprints.items():
            row = [f"{take}:{variant}", name, topic, hashes]
            self._database.execute("INSERT INTO fingerprints VALUES (?, ?, ?, ?)", row)

    def pairs(self) -> set[frozenset[str]]:
        rows = self._database.sql("SELECT episode_id, other_id FROM duplicate_pairs").fetchall()
        return set(map(frozenset, rows))

    def confusions(self) -> str:
        """Pairs of different takes of which any two variants were matched."""
        matched = {frozenset(name.split(":")[0] for name in pair) for pair in self.pairs()}
        confused = [frozenset(pair) in matched for pair in itertools.combinations(self.takes, 2)]
        return f"{sum(confused)} of {len(confused):,}"


def real_footage(clips: list[Path]) -> Corpus:
    corpus = Corpus()
    for clip in clips:
        for number, excerpt in enumerate(excerpts(clip, EXCERPT_S)):
            variants = {name: (unchanged, coding) for name, coding in ORIGINALS.items()} | COPIES
            for name, (alter, coding) in variants.items():
                with recorded(alter(excerpt), coding) as episode:
                    corpus.add(f"{clip.stem} {number}", name, episode)
    return corpus


def simulated_takes() -> Corpus:
    corpus = Corpus()
    with tempfile.TemporaryDirectory() as folder:
        for seed in SIMULATED_TAKES:
            path = testing.make_episode(
                Path(folder, "take.mcap"),
                duration_s=EXCERPT_S,
                cameras=("front", "wrist"),
                size=(96, 72),
                fps=10,
                joint_hz=0,
                seed=seed,
            )
            with Episode.open(path) as episode:
                corpus.add(str(seed), "", episode)
    return corpus


def main() -> None:
    corpus = real_footage(clips_from_command_line(__doc__))
    pairs = corpus.pairs()

    def found(copy: str, original: str) -> str:
        return tally([{f"{t}:{copy}", f"{t}:{original}"} in pairs for t in corpus.takes])

    print_table(
        ["Copy", *(f"Found, original in {original}" for original in ORIGINALS)],
        [[copy, *(found(copy, original) for original in ORIGINALS)] for copy in COPIES],
    )
    print_table(
        ["Different footage", "Pairs taken for duplicates"],
        [
            ["Excerpts of the clips", corpus.confusions()],
            ["Simulated takes of one task on one rig", simulated_takes().confusions()],
        ],
    )


if __name__ == "__main__":
    main()
