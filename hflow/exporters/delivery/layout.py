"""The names of a delivery's files."""

FORMAT = 1
CHECKSUMS, DESCRIPTION, GUIDE = "SHA256SUMS", "delivery.json", "README.txt"
MANIFEST, LEFT_OUT, REPORT = "manifest.parquet", "left_out.parquet", "report.html"
EPISODES, EVIDENCE, ARTIFACTS = "episodes", "evidence", "artifacts"
MOST_IN_A_FOLDER = 10_000
"""What Hugging Face allows."""


def place_of(folder: str, episode_id: str, episodes: int) -> str:
    """Where something of one episode goes, in a delivery of so many."""
    return "/".join([folder, *[episode_id[:2]] * (episodes > MOST_IN_A_FOLDER), episode_id])
