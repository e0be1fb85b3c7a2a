"""A manifest's rows in the order of their splits, under names that every format allows."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from hflow.errors import UsageError
from hflow.exporters.job import Job

USUAL = ("train", "validation", "test")
UNASSIGNED = "unassigned"
LONGEST_NAME = 100


def by_split(job: Job) -> tuple[pa.Table, dict[str | None, str]]:
    """The rows, and each split's name in the export. With no splits, everything is "train"."""
    rows = job.manifest.table()
    found = pc.unique(rows["split"]).to_pylist()
    found.sort(key=lambda s: (USUAL.index(s) if s in USUAL else len(USUAL), s is None, s or ""))
    nameless = UNASSIGNED if found[1:] else USUAL[0]
    names = {split: identifier(job.pseudonyms.topic(split or nameless)) for split in found}
    if len(set(names.values())) < len(names):
        raise UsageError(
            f"two splits would get the same name: {', '.join(names.values())}. "
            "Tell them apart by ASCII letters or digits, and curate again."
        )
    if found == [None]:
        _warn_of_mixed_splits(rows, job)
    places = pc.index_in(rows["split"], pa.array(found, pa.utf8()), skip_nulls=False)
    return rows.take(pc.sort_indices(places)), names


def _warn_of_mixed_splits(rows: pa.Table, job: Job) -> None:
    """Episodes that an imported dataset held out would be trained on."""
    theirs = pc.map_lookup(rows["metadata"], "source_split", "first").unique().drop_null()
    if len(theirs) > 1:
        listed = job.pseudonyms.topic(", ".join(sorted(theirs.to_pylist())))
        job.report.warnings.append(
            f"the source's splits ({listed}) are mixed into one. "
            "To keep them, curate with `source_split AS split`"
        )


def identifier(name: str) -> str:
    """TFDS is the strictest: it wants a letter first, and keeps "all" for itself."""
    plain = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")[:LONGEST_NAME]
    return plain if plain[:1].isalpha() and plain != "all" else f"set_{plain}".rstrip("_")
