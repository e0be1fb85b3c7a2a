"""Fuzz the reading and salvage of MCAP, and the writing of a canonical file from what is found.

    pip install atheris
    python fuzz/container.py /tmp/corpus -max_total_time=300

An input is a file. A scan must raise nothing, and its canonical file must scan without damage.
Reading by index may raise only `EpisodeError`.
"""

import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["hflow.container", "hflow.episode"]):
    from hflow import Encoding, limits
    from hflow.container import McapFile
    from hflow.episode import Episode
    from hflow.episode.canonical import write_canonical
    from hflow.errors import EpisodeError
    from hflow.store import MemoryBlob

sys.path.append(str(Path(__file__).parents[1] / "tests"))
limits.CHUNK_BYTES = limits.PICTURE_PIXELS = 1 << 20
SCRATCH = tempfile.TemporaryDirectory()


def check(data: bytes) -> None:
    with suppress(EpisodeError):
        indexed = McapFile(MemoryBlob("input", data))
        list(indexed.read(indexed.rows))

    source = Episode(McapFile(MemoryBlob("input", data), check_all=True))
    target = Path(SCRATCH.name) / "canonical.mcap"
    conversion = write_canonical(source, target, Encoding(), {})
    assert source.duration_s >= 0
    for damage in conversion.damage:
        assert -(2**63) <= (damage.start_ns or 0) < 2**63 > (damage.end_ns or 0)

    canonical = McapFile(MemoryBlob("canonical", target.read_bytes()), check_all=True)
    assert not canonical.damage
    assert len(canonical.rows) == sum(ledger.messages_out for ledger in conversion.ledgers)


def seeds() -> list[bytes]:
    from recordings import builder
    from recordings.encoders import jpeg

    recording = builder.Recording(attachments={"notes": b"text"})
    for number in range(12):
        time_ns = builder.START + number * builder.FRAME
        recording.messages.append(builder.Message(builder.Channel("/n", "json"), time_ns, b"[1]"))
    filmed = builder.Recording().with_frames([jpeg(0, (8, 8))] * 2, format="jpeg")
    forms = ({}, builder.LZ4, builder.UNCOMPRESSED, builder.UNCHUNKED)
    return [
        each.to_bytes(chunk_size=200, **form, **summary, **builder.NO_CRCS)
        for each in (recording, filmed)
        for form in forms
        for summary in ({}, builder.NO_SUMMARY)
    ]


def main() -> None:
    corpus = Path(sys.argv[1])
    if not corpus.is_file():
        corpus.mkdir(parents=True, exist_ok=True)
        for index, seed in enumerate(seeds()):
            (corpus / f"seed-{index}").write_bytes(seed)
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
