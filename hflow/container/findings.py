"""What a scan has found so far, and its comparison with what the file says of itself."""

from dataclasses import replace

import numpy as np

from hflow.container.blocks import Block, Walk, heads_at
from hflow.container.contents import Contents
from hflow.container.parse import Definitions, Statistics
from hflow.container.records import ROW, Damage, Rows, span_end
from hflow.errors import DecodeError

MOST_DAMAGE_LISTED = 100


class Findings:
    def __init__(self) -> None:
        self.contents = Contents()
        self.definitions = Definitions()
        self.doubtful = Definitions()
        """From chunks that failed their checks: a last resort for naming sound messages."""
        self.statistics: Statistics | None = None
        self._rows: list[Rows] = []
        """For each block."""
        self._gaps: dict[int, int] = {}
        """For damage whose span its neighbours must give: how many blocks come before it."""

    def keep(self, block: Block, records: bytes, found: Walk) -> Rows:
        for definition in found.definitions:
            self._define(*definition)
        rows = np.empty(len(found.messages), ROW)
        if found.messages:
            rows["offset"], rows["block"] = found.messages, len(self._rows)
            heads = heads_at(records, rows["offset"])
            rows["log_time"], rows["channel"] = heads["log_time"], heads["channel"]
            self.contents.blocks.append(replace(block, crc=0))  # once checked is enough
            self._rows.append(rows)
        return rows

    def retract_last_message(self) -> None:
        self._rows[-1] = self._rows[-1][:-1]
        if not len(self._rows[-1]):
            del self._rows[-1], self.contents.blocks[-1]

    def report(self, code: str, detail: str, *span_ns: int) -> bool:
        """Says whether it was listed. Every code is, however many others there are."""
        damage = self.contents.damage
        if len(damage) >= MOST_DAMAGE_LISTED and self.has_reported(code):
            return False
        damage.append(Damage(code, detail, None, *span_ns))
        return True

    def report_gap(self, code: str, detail: str) -> None:
        """Report the loss of whatever lay between the last message kept and the next."""
        if self.report(code, detail):
            self._gaps[len(self.contents.damage) - 1] = len(self._rows)

    def suspect(self, detail: str) -> None:
        """Report a contradiction, unless damage that is already known explains it."""
        if not self.contents.damage:
            self.report("bad_crc", detail)

    def has_reported(self, code: str) -> bool:
        return any(damage.code == code for damage in self.contents.damage)

    def conclude(self) -> Contents:
        contents = self.contents
        for position, blocks_before in self._gaps.items():
            contents.damage[position] = self._spanning(contents.damage[position], blocks_before)
        self.definitions.fill_from(self.doubtful)
        if self.definitions.missing_schemas():
            self.suspect("a channel names a schema that the file does not define")
        contents.channels = self.definitions.channels()
        rows = np.concatenate([contents.rows, *self._rows])
        known = np.isin(rows["channel"], list(contents.channels))
        contents.rows = rows if known.all() else rows[known]
        if orphans := len(rows) - len(contents.rows):
            self.report("bad_crc", f"{orphans:,} messages are lost: no channel is defined for them")
        if self.statistics:
            self._compare(self.statistics)
        return contents

    def _define(self, opcode: int, body: bytes) -> None:
        try:
            if not self.definitions.add(opcode, body):
                self.suspect("a schema or channel is defined twice, differently")
        except DecodeError as error:
            self.report("bad_crc", f"a schema or channel is lost: {error}")

    def _spanning(self, damage: Damage, blocks_before: int) -> Damage:
        before = [int(rows["log_time"].max()) for rows in self._rows[:blocks_before][-1:]]
        after = [int(rows["log_time"].min()) for rows in self._rows[blocks_before:][:1]]
        if not (edges := before + after):
            return damage
        return replace(damage, start_ns=min(edges), end_ns=span_end(max(edges)))

    def _compare(self, stated: Statistics) -> None:
        contents = self.contents
        by_channel = np.bincount(contents.rows["channel"], minlength=1 << 16)
        for what, found, wanted in (
            ("messages", len(contents.rows), stated.messages),
            ("attachments", len(contents.attachments), stated.attachments),
            ("metadata records", len(contents.metadata), stated.metadata_records),
            *((f"messages of channel {n}", by_channel[n], c) for n, c in stated.by_channel.items()),
        ):
            if found < wanted:
                self.suspect(f"it holds {found:,} {what}, but its summary counts {wanted:,}")
