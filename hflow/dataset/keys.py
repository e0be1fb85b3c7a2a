"""What LeRobot calls each part of a sample. Its exports and our datasets use the same keys."""

from hflow.episode.roles import STATE


def vector_key(name: str) -> str:
    return "observation.state" if name == STATE else name


def image_key(camera: str) -> str:
    return f"observation.images.{camera}"
