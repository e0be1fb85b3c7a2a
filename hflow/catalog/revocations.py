"""Episodes whose consent was withdrawn. Nothing takes a revocation back."""

from collections.abc import Collection

from hflow.catalog.reader import Reader


def revoked_among(reader: Reader, episode_ids: Collection[str] | None) -> set[str]:
    """Those that are revoked as of the reader's commit. None stands for all episodes."""
    if not reader.has_rows_in("decisions"):
        return set()
    query = f"SELECT episode_id FROM revocations WHERE {reader.among('episode_id', episode_ids)}"
    return {row["episode_id"] for row in reader.stream(query)}
