"""A reader can repeat the benchmarks from the repository and public files alone."""

import re
import subprocess
import sys

import pytest
from PIL import Image
from support import ROOT

import hflow


def test_no_page_needs_files_outside_the_repository_or_installs_the_other_hflow():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        assert not re.search(r"\.\./shared|pip install hflow(?![-\w])", page.read_text()), page


@pytest.mark.slow
def test_the_corpus_plays_jpeg_frames_forth_and_back_with_their_own_bytes(tmp_path):
    files = [tmp_path / f"{number}.jpg" for number in range(3)]
    for number, file in enumerate(files):
        Image.new("RGB", (32, 24), (80 * number, 0, 0)).save(file)
    words = [ROOT / "benchmarks/ingest/corpus.py", tmp_path / "corpus", tmp_path]
    subprocess.run([sys.executable, *words, "--episodes=1", "--seconds=1"], check=True)
    with hflow.Episode.open(tmp_path / "corpus/episode_0.mcap") as episode:
        payloads = list(episode.payloads("/camera_0/compressed"))
        assert len(episode.cameras) == 3 and len(payloads) == 30
    for payload, number in zip(payloads, [0, 1, 2, 1, 0, 1], strict=False):
        assert files[number].read_bytes() in bytes(payload)
