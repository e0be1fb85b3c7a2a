"""What has left the workspace: each export, its rows, and the earlier rows that it withdrew.

A delivery is one commit, and its `run_id` ties its records together.
"""

import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import ClassVar, NamedTuple

from hflow.catalog.catalog import Catalog
from hflow.catalog.log import Entry, Log
from hflow.catalog.reader import Reader
from hflow.catalog.records import from_stored

RUN_PREFIX = "export-"

Place = tuple[str, int | None]
"""An episode's id, and the number of a clip or span of it."""


@dataclass(frozen=True)
class Delivery:
    TABLE: ClassVar = "deliveries"
    name: str
    recipient: str | None
    since: str | None
    """The delivery that it is an increment on."""
    manifest: str
    format: str
    folder: str
    folder_sha256: str
    author: str | None
    created_at: datetime


@dataclass(frozen=True)
class DeliveredRow:
    TABLE: ClassVar = "delivered_rows"
    episode_id: str
    clip: int | None
    split: str | None
    start_ns: int
    end_ns: int
    canonical_sha256: str
    redaction: str | None
    content_key: str
    """A hash of all that makes a row count as changed."""
    files: Mapping[str, str]
    """The hashes of the files that hold this row alone, by path."""

    @property
    def place(self) -> Place:
        return self.episode_id, self.clip


@dataclass(frozen=True)
class Withdrawal:
    TABLE: ClassVar = "withdrawals"
    episode_id: str
    clip: int | None
    delivered_in: str
    reason: str


class Held(NamedTuple):
    """A row that a buyer holds."""

    delivery: Delivery
    row: DeliveredRow


def record(
    catalog: Catalog,
    delivery: Delivery,
    rows: Sequence[DeliveredRow],
    withdrawals: Sequence[Withdrawal],
) -> str:
    """Gives its name, which has a suffix if another writer has just taken the one it asked for."""
    run_id = f"{RUN_PREFIX}{uuid.uuid4().hex[:12]}"
    catalog.commit(run_id, [delivery, *rows, *withdrawals])
    query = "SELECT name FROM stored.named_deliveries WHERE run_id = ?"
    return str(catalog.reader().fetch(query, run_id)[0]["name"])


def by_name(reader: Reader) -> dict[str, Delivery]:
    """Oldest first."""
    if not reader.has_rows_in(Delivery.TABLE):
        return {}
    rows = reader.stream('FROM stored.named_deliveries ORDER BY "commit"')
    return {row["name"]: from_stored(Delivery, row) for row in rows}


def held_after(reader: Reader, chain: Sequence[Delivery]) -> dict[Place, Held]:
    """What a buyer holds who has taken these deliveries, and withdrawn what they list."""
    deliveries = {each.name: each for each in chain}
    rows = reader.stream(f"""
        WITH chain AS (
            SELECT run_id, name FROM stored.named_deliveries
            WHERE {reader.among("name", deliveries)}
        )
        FROM (FROM stored.delivered_rows JOIN chain USING (run_id)) AS given
        ANTI JOIN (FROM stored.withdrawals SEMI JOIN chain USING (run_id)) AS taken
            ON taken.delivered_in = given.name AND taken.episode_id = given.episode_id
            AND taken.clip IS NOT DISTINCT FROM given.clip
        ORDER BY episode_id, clip""")
    held = (Held(deliveries[row["name"]], from_stored(DeliveredRow, row)) for row in rows)
    return {each.row.place: each for each in held}


def redactions_in(reader: Reader, chain: Sequence[Delivery]) -> list[str]:
    """Of any row of these deliveries, be it withdrawn since."""
    scope = reader.among("delivery", [each.name for each in chain])
    query = f"SELECT DISTINCT redaction FROM deliveries WHERE redaction NOTNULL AND {scope}"
    return [row["redaction"] for row in reader.stream(query)]


def unwithdrawn(reader: Reader, names: Iterable[str]) -> list[tuple[str, str]]:
    """Each of these deliveries, with each of its episodes that no increment has withdrawn."""
    rows = reader.stream(f"""
        SELECT DISTINCT delivery, episode_id FROM deliveries
        WHERE withdrawn_by ISNULL AND {reader.among("delivery", names)}""")
    return [(row["delivery"], row["episode_id"]) for row in rows]


def episodes_in(reader: Reader, folders: Iterable[str], files: Iterable[str]) -> set[str]:
    """Those that left in a folder, or in a file of their own, that had one of these hashes."""
    rows = reader.stream(f"""
        SELECT episode_id FROM deliveries WHERE {reader.among("folder_sha256", folders)}
        UNION SELECT episode_id
        FROM (SELECT episode_id, unnest(map_values(files)) AS sha256 FROM deliveries)
        WHERE {reader.among("sha256", files)}""")
    return {row["episode_id"] for row in rows}


def last_change(log: Log) -> tuple[int, Entry | None]:
    """The latest commit that is not an export's, since those change nothing that is curated."""
    entry = log.read(commit := log.latest())
    while entry and entry.run_id.startswith(RUN_PREFIX):
        entry = log.read(commit := commit - 1)
    return commit, entry
