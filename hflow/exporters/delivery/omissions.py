"""What may name people in ways that we cannot see is left out and listed, unless asked for."""

from collections import defaultdict
from fnmatch import fnmatchcase

import pyarrow as pa

from hflow.exporters.delivery.layout import LEFT_OUT
from hflow.exporters.job import Job
from hflow.exporters.options import FLAGS
from hflow.text import decode_text
from hflow.units import plural, some

RECORD, FIELD, ATTACHMENT, ARTIFACT = "metadata record", "field", "attachment", "artifact"
OPTIONS = {RECORD: "keep_records", ATTACHMENT: "keep_attachments", ARTIFACT: "keep_attachments"}
MOST_NAMED = 8


class Omissions:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._left_out: set[tuple[str, str, str]] = set()
        self._matched: set[tuple[str, str]] = set()
        self._unsearched: set[str] = set()

    def keeps(self, episode_id: str, kind: str, name: str) -> bool:
        """Whether the user named it. If not, it is listed."""
        matched = {
            (OPTIONS[kind], pattern)
            for pattern in getattr(self._job.options, OPTIONS[kind])
            if name == pattern or fnmatchcase(name, pattern)
        }
        self._matched.update(matched)
        if not matched:
            self.add(episode_id, kind, name)
        return bool(matched)

    def add(self, episode_id: str, kind: str, name: str) -> None:
        self._left_out.add((episode_id, kind, self._job.pseudonyms.text(name)))

    def without_names(self, name: str, data: bytes) -> bytes:
        """A file that is kept. Only text can be searched for names."""
        if self._job.pseudonyms.keeps_names:
            return data
        try:
            text = decode_text(data)
        except ValueError:
            text = "\0"
        if "\0" in text:
            self._unsearched.add(name)
            return data
        replaced = self._job.pseudonyms.text(text)
        return data if replaced == text else replaced.encode()

    def table(self) -> pa.Table:
        schema = pa.schema(dict.fromkeys(("episode_id", "kind", "name"), pa.utf8()))
        rows = [dict(zip(schema.names, row, strict=True)) for row in sorted(self._left_out)]
        return pa.Table.from_pylist(rows, schema)

    def report(self) -> None:
        report, names = self._job.report, defaultdict[str, set[str]](set)
        for _, kind, name in self._left_out:
            names[kind].add(name)
        for kind in (kind for kind in (RECORD, FIELD, ATTACHMENT, ARTIFACT) if kind in names):
            way = f"name with {FLAGS[OPTIONS[kind]]}" if kind in OPTIONS else "of those records"
            listed = some(sorted(names[kind]), MOST_NAMED)
            report.notes.append(f"Left out {plural(len(names[kind]), kind)} ({way}): {listed}")
        if names:
            report.notes.append(f"{LEFT_OUT} lists them by episode.")
        for option in dict.fromkeys(OPTIONS.values()):
            for pattern in getattr(self._job.options, option):
                if (option, pattern) not in self._matched:
                    report.warnings.append(f"{FLAGS[option]} {pattern!r} matches nothing")
        if self._unsearched:
            listed = some(sorted(self._unsearched), MOST_NAMED)
            report.warnings.append(f"not text, so any names are kept: {listed}")
