"""What a buyer lacks of a manifest, and what they hold and must withdraw."""

import io
import json
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from hflow.catalog.deliveries import Held, Place
from hflow.catalog.plain_values import write_csv
from hflow.exporters.interface import FOR_BUYERS, REPORT
from hflow.exporters.pseudonyms import Pseudonyms
from hflow.units import plural

WITHDRAW, INCREMENT = "withdraw.csv", "increment.json"
REVOKED, REPLACED = "revoked", "replaced"
GONE, MOVED = "no longer in the manifest", "no longer in the split"
COLUMNS = ["episode_id", "clip", "reason", "delivery", "delivered_on", "path", "sha256"]
HOW_TO_APPLY = (
    f"This folder adds to earlier deliveries. First delete what {WITHDRAW} lists from those, and "
    "from every copy. Where a line has no path, the episode shares its files with others, and "
    "must be taken out of them. Then keep this folder beside them, as its indexes cover only its "
    "own files. Verifying an earlier delivery will name the deleted files as missing. Do not "
    "restore them."
)


class Withdrawn(NamedTuple):
    held: Held
    reason: str


@dataclass(frozen=True)
class Increment:
    since: str
    new: set[Place]
    changed: set[Place]
    kept: list[Held]
    withdrawn: list[Withdrawn]
    stale: int
    """How many of the `kept` rows have changed, but are of a split that is not sent."""

    @classmethod
    def between(
        cls,
        since: str,
        held: Mapping[Place, Held],
        keys: Mapping[Place, str],
        splits: Mapping[Place, str | None],
        split: str | None,
        revoked: Collection[str],
    ) -> Self:
        """`keys` and `splits` are of the whole manifest. With a `split`, only its rows are sent."""
        wanted = {place for place in keys if split in (None, splits[place])}
        changed = {p for p in wanted & held.keys() if held[p].row.content_key != keys[p]}
        kept, withdrawn = [], []
        for place, each in held.items():
            if place[0] in revoked:
                withdrawn.append(Withdrawn(each, REVOKED))
            elif place not in keys:
                withdrawn.append(Withdrawn(each, GONE))
            elif place in changed:
                withdrawn.append(Withdrawn(each, REPLACED))
            elif splits[place] != each.row.split:
                withdrawn.append(Withdrawn(each, MOVED))
            else:
                kept.append(each)
        stale = sum(each.row.content_key != keys[each.row.place] for each in kept)
        return cls(since, wanted - held.keys(), changed, kept, withdrawn, stale)

    @property
    def unchanged(self) -> int:
        return len(self.kept) - self.stale

    def warnings(self) -> list[str]:
        return [
            f"in other splits, the buyer holds an outdated version of {plural(self.stale, 'row')}, "
            "and this export neither sends nor withdraws those. Export those splits too"
        ] * bool(self.stale)

    def write(self, folder: Path, manifest: str, pseudonyms: Pseudonyms) -> None:
        sheet = io.StringIO()
        write_csv(sheet, COLUMNS, self._lines(pseudonyms))
        (folder / WITHDRAW).write_bytes(sheet.getvalue().encode())
        facts = {
            "since": pseudonyms.text(self.since),
            "manifest": pseudonyms.text(manifest),
            "new": len(self.new),
            "changed": len(self.changed),
            "unchanged": self.unchanged,
            "withdrawn": len(self.withdrawn),
            "how_to_apply": HOW_TO_APPLY,
        }
        (folder / INCREMENT).write_bytes(json.dumps(facts, indent=2).encode() + b"\n")

    def notes(self) -> list[str]:
        reasons = Counter(each.reason for each in self.withdrawn)
        counts = ", ".join(f"{count:,} {reason}" for reason, count in sorted(reasons.items()))
        noun = (
            "row" if any(each.held.row.clip is not None for each in self.withdrawn) else "episode"
        )
        return [
            f"Since {self.since}: {len(self.new):,} new, {len(self.changed):,} changed, "
            f"{self.unchanged:,} unchanged.",
            f"The buyer must withdraw {plural(reasons.total(), noun)} ({counts}): see {WITHDRAW}."
            if reasons
            else "The buyer has nothing to withdraw.",
        ]

    def _lines(self, pseudonyms: Pseudonyms) -> Iterator[list[object]]:
        """One for each file, or one for a row that shares its files with others.

        A delivery's report has pictures of its episodes, so it goes with the first that does.
        """
        reported: set[str] = set()
        needed = {(each.delivery.name, path) for each in self.kept for path in each.row.files}
        for (delivery, row), reason in self.withdrawn:
            name, day = pseudonyms.text(delivery.name), delivery.created_at.date().isoformat()
            own = [file for file in row.files.items() if (delivery.name, file[0]) not in needed]
            own = own or [("", "")]
            if delivery.format in FOR_BUYERS and delivery.name not in reported:
                own.append((REPORT, ""))
                reported.add(delivery.name)
            for path, sha256 in own:
                yield [row.episode_id, row.clip, reason, name, day, pseudonyms.text(path), sha256]


def only_withdraws(description: bytes) -> bool:
    """Whether an `increment.json` says that its folder has no episode."""
    try:
        facts = json.loads(description)
        return bool(facts["new"] == facts["changed"] == 0)
    except (ValueError, KeyError, TypeError):
        return False
