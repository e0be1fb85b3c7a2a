"""An export as a delivery: its name and recipient, what it builds on, and its record.

Neither the name nor the recipient reaches the exporter, so neither changes a byte of the folder.
"""

import json
import secrets
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from hflow.catalog import deliveries
from hflow.catalog.catalog import Catalog
from hflow.catalog.deliveries import DeliveredRow, Delivery, Place, Withdrawal
from hflow.catalog.people import author_or_default
from hflow.catalog.records import now
from hflow.catalog.revocations import revoked_among
from hflow.curate.manifest import ROWS
from hflow.curate.manifest_store import NAME
from hflow.curate.outgoing import Outgoing
from hflow.errors import HflowError, NotFoundError, UsageError, choices
from hflow.exporters.checksums import hash_of_all, hashes_under, written_checksums
from hflow.exporters.content_keys import content_keys
from hflow.exporters.increments import WITHDRAW, Increment
from hflow.exporters.interface import FOR_BUYERS, Exporter
from hflow.exporters.job import ExportReport
from hflow.exporters.origins import note_origin
from hflow.exporters.pseudonyms import Pseudonyms
from hflow.exporters.row_files import files_by_row, places_of
from hflow.redaction import Redaction
from hflow.redaction.plans import Plans
from hflow.store import Store
from hflow.units import some


@dataclass(frozen=True)
class DeliveryTerms:
    """As `Workspace.export` describes them."""

    name: str | None = None
    recipient: str | None = None
    since: str | None = None
    author: str | None = None


class DeliveryDraft:
    """Call `narrowed` before the exporter runs, `hash_files` after it, and `record` at the end."""

    def __init__(
        self, store: Store, terms: DeliveryTerms, exporter: Exporter, report: ExportReport
    ) -> None:
        """Raises if the terms do not fit the deliveries that there are."""
        self._catalog, self._terms = Catalog(store), terms
        self._exporter, self._report = exporter, report
        earlier = deliveries.by_name(self._catalog.reader())
        _require_new_name(terms.name, earlier)
        self._chain = _chain_to(terms.since, earlier)
        self._recipient = _recipient(terms.recipient, self._chain)
        self._doubts = list(self._of_other_deliveries(earlier))
        self._increment: Increment | None = None
        self._delivered: list[DeliveredRow] = []

    def _of_other_deliveries(self, earlier: dict[str, Delivery]) -> Iterator[str]:
        """Warnings of what the recipient has had apart from what an increment builds on."""
        if not (self._chain and (recipient := self._recipient)):
            return
        since, order, reader = self._chain[0].name, list(earlier), self._catalog.reader()
        theirs = {n for n, d in earlier.items() if _folded(d.recipient or "") == _folded(recipient)}
        if later := [name for name in order[order.index(since) + 1 :] if name in theirs]:
            yield (
                f"{recipient} has also had {some(later)}, which --since {since} does not count. "
                "Such episodes may have been sent again, and none of them is withdrawn"
            )
        held = deliveries.unwithdrawn(reader, theirs - {each.name for each in self._chain})
        revoked = revoked_among(reader, {episode_id for _, episode_id in held}) if held else ()
        if names := sorted({name for name, episode_id in held if episode_id in revoked}):
            yield (
                f"{recipient} also has revoked episodes in {some(names)}, which {WITHDRAW} does "
                "not list. Make an increment on each of those too"
            )

    def narrowed(
        self,
        manifest: Outgoing,
        split: str | None,
        plans: Plans,
        pseudonyms: Pseudonyms,
        folder: Path,
    ) -> Outgoing:
        """What the exporter is to write. For an increment, `folder` gains what to withdraw."""
        report, rows, self._plans = self._report, manifest._read(ROWS), plans
        self._name_fields = sorted(pseudonyms._further)
        self._keys = content_keys(manifest, report.format, self._exporter, pseudonyms, plans.key_of)
        if (since := self._terms.since) is None:
            self._rows = manifest.table(split)
            return manifest
        reader = self._catalog.reader()
        held = deliveries.held_after(reader, self._chain)
        earlier = map(json.loads, deliveries.redactions_in(reader, self._chain))
        _require_as_much_redaction(earlier, plans.redaction, pseudonyms, since)
        if split not in (None, *manifest.splits, *(each.row.split for each in held.values())):
            known = choices(str(split), manifest.splits)
            raise NotFoundError(f"manifest {manifest.reference} has no split {split!r}. {known}")
        revoked = revoked_among(reader, {episode_id for episode_id, _ in held})
        splits = dict(zip(places_of(rows), rows["split"].to_pylist(), strict=True))
        increment = Increment.between(since, held, self._keys, splits, split, revoked)
        if not ((wanted := increment.new | increment.changed) or increment.withdrawn):
            part = "" if split is None else f"the split {split} of "
            raise UsageError(
                f"{part}{manifest.reference} has nothing that is new or changed since {since}, and "
                "there is nothing to withdraw, so nothing was written. A manifest never changes: "
                "curate again to take in new episodes and labels."
            )
        increment.write(folder, manifest.reference, pseudonyms)
        report.notes += increment.notes()
        report.warnings += increment.warnings()
        self._increment = increment
        self._rows = rows.filter(pa.array([p in wanted for p in splits], pa.bool_()))
        return manifest.with_rows(self._rows, sorted(wanted, key=repr))

    def hash_files(self, folder: Path) -> None:
        """Of the finished folder, while it is still hidden and nobody can have changed it."""
        format, rows = self._report.format, self._rows
        hashes = hashes_under(folder, written_checksums(folder) if format in FOR_BUYERS else {})
        self._folder_sha256 = hash_of_all(hashes)
        files = files_by_row(format, rows, folder, hashes) if len(rows) else {}
        recorded = ["episode_id", "clip", "split", "start_ns", "end_ns", "sha256"]
        for row in rows.select(recorded).to_pylist():
            place: Place = row["episode_id"], row["clip"]
            self._delivered.append(
                DeliveredRow(
                    canonical_sha256=row.pop("sha256"),
                    redaction=_described(self._plans, row["episode_id"], self._name_fields),
                    content_key=self._keys[place],
                    files=files.get(place, {}),
                    **row,
                )
            )

    def record(self) -> None:
        """The folder is whole whatever happens here, so a failure is only a warning."""
        report, terms, store = self._report, self._terms, self._catalog.store
        note_origin(report.folder, store.root.uri, {row.episode_id for row in self._delivered})
        report.warnings += (
            self._doubts
        )  # not earlier, as some formats write warnings into the folder
        generated = f"{report.format}-{now():%Y%m%d}-{secrets.token_hex(3)}"
        delivery = Delivery(
            name=terms.name or generated,
            recipient=self._recipient,
            since=terms.since,
            manifest=report.manifest,
            format=report.format,
            folder=str(report.folder.resolve()),
            folder_sha256=self._folder_sha256,
            author=_author(terms.author),
            created_at=now(),
        )
        withdrawals = [
            Withdrawal(held.row.episode_id, held.row.clip, held.delivery.name, reason)
            for held, reason in (self._increment.withdrawn if self._increment else ())
        ]
        try:
            name = deliveries.record(self._catalog, delivery, self._delivered, withdrawals)
        except (HflowError, OSError) as error:
            cause = error.strerror if isinstance(error, OSError) else str(error).rstrip(".")
            report.warnings.append(
                f"this export was not recorded, as the workspace cannot be written to ({cause}). "
                "The view `deliveries`, --since and `hflow revoke` will not know of it"
            )
            return
        report.delivery, to_whom = name, f", for {self._recipient}" if self._recipient else ""
        report.notes.append(f"Recorded as the delivery {name}{to_whom}.")
        if terms.name not in (None, name):
            report.warnings.append(f"another export took the name {terms.name} in the meantime")


def _require_new_name(name: str | None, earlier: dict[str, Delivery]) -> None:
    if name is not None and not NAME.fullmatch(name):
        raise UsageError(f"{name!r} cannot name a delivery; use letters, digits, _, - and . only")
    if name in earlier:
        raise UsageError(f"there is a delivery called {name} already. Give another name.")


def _chain_to(name: str | None, earlier: dict[str, Delivery]) -> list[Delivery]:
    """That delivery, and then those that it built on."""
    if name is not None and name not in earlier:
        raise NotFoundError(f"there is no delivery {name!r}. {choices(name, earlier)}")
    chain = []
    while name is not None:
        chain.append(earlier[name])
        name = earlier[name].since
    return chain


def _recipient(given: str | None, chain: list[Delivery]) -> str | None:
    if given is not None and not given.strip():
        raise UsageError(
            "--recipient is empty; say whom the export is for, or leave the option out"
        )
    if not (chain and (theirs := chain[0].recipient)):
        return given and given.strip()
    if given is not None and _folded(given) != _folded(theirs):
        raise UsageError(
            f"the delivery {chain[0].name} was for {theirs}, so {given} does not hold it. "
            "Give --since one of their own deliveries, or export without it."
        )
    return theirs


def _folded(name: str) -> list[str]:
    return unicodedata.normalize("NFKC", name).casefold().split()


def _author(given: str | None) -> str | None:
    """An export needs none, so it still works under a bare user id."""
    with suppress(UsageError):
        return author_or_default(given)
    return None


def _require_as_much_redaction(
    earlier: Iterable[dict[str, Any]], redaction: Redaction, pseudonyms: Pseudonyms, since: str
) -> None:
    """Otherwise one forgotten option would send every episode again, with nothing hidden."""
    lacking = set[str]()
    for stated in earlier:
        then = Redaction(**{option: stated[option] for option in asdict(redaction).keys() & stated})
        lacking |= then._as_flags() - redaction._as_flags()
        fields = () if pseudonyms.keeps_names else stated.get("name_fields", ())
        lacking |= {f"--name-field {each}" for each in fields if not pseudonyms.is_name_field(each)}
    if lacking:
        raise UsageError(
            f"the delivery {since} was redacted with {' '.join(sorted(lacking))}, and this one "
            "would not be. Add that, or export without --since if the buyer is to see more."
        )


def _described(plans: Plans, episode_id: str, name_fields: list[str]) -> str | None:
    plan = plans.by_episode.get(episode_id)
    asked = asdict(plan.redaction) | {"regions": len(plan.regions)} if plan else {}
    stated = {key: value for key, value in (asked | {"name_fields": name_fields}).items() if value}
    return json.dumps(stated, ensure_ascii=False) if stated else None
