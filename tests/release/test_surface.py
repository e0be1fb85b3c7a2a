"""What is public stays: a line of surface.txt may gain optional arguments, and may never go."""

from pathlib import Path

from release.surface import surface


def test_the_public_surface_is_the_one_written_down():
    assert surface() == Path(__file__).with_name("surface.txt").read_text().splitlines()
