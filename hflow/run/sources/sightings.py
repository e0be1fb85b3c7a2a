"""Rows of `sources`: which episode was last seen at each place, and how its file looked then."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from hflow.catalog.reader import Reader
from hflow.catalog.records import Row
from hflow.run.sources.discovery import SourceFile
from hflow.run.sources.intake import Place, home_of
from hflow.run.sources.parts import is_still_there
from hflow.store import Stat


class Sightings:
    """It holds only those that were loaded."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self.at: dict[Place, Row] = {}
        self.of_parts: dict[str, list[Row]] = defaultdict(list)
        """Those in each source of another format, oldest first."""

    def load_uris(self, uris: Iterable[str]) -> None:
        self._load(self._reader.among("uri", uris))

    def load_places_of(self, episodes: Collection[str] | None) -> None:
        """Wherever these episodes, or any, have ever been seen."""
        place, scope = "concat(uri, '#', part)", self._reader.among("episode_id", episodes)
        ever = f"{place} IN (SELECT {place} FROM stored.sources WHERE {scope})"
        self._load("true" if episodes is None else ever)

    def is_at_home(self, episode: Row) -> bool:
        home = self.at[home_of(episode)]
        return home["episode_id"] == episode["episode_id"] and is_still_there(home)

    def known_hash(self, file: SourceFile) -> str | None:
        """None unless the file is as it was when it was hashed."""
        if origin := file.origin:
            return origin.sha256() if origin.files.keys() <= origin.hashes.keys() else None
        row = self.at.get((file.location.uri, None))
        if row and Stat(row["size_bytes"], row["modified_ns"], row["etag"]) == file.stat:
            return str(row["sha256"])
        return None

    def _load(self, condition: str) -> None:
        for row in self._reader.stream(f"""
            SELECT * EXCLUDE (run_id, "commit") FROM (
                SELECT DISTINCT ON (uri, part) * FROM stored.sources
                WHERE {condition} ORDER BY uri, part, "commit" DESC
            ) ORDER BY "commit", uri, part"""):
            self.at[row["uri"], row["part"]] = row
            if row["format"]:
                self.of_parts[row["uri"]].append(row)
