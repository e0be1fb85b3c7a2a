"""The manifest's rows as they are delivered, which say nothing of where the vendor keeps things."""

import os

import pyarrow as pa
import pyarrow.compute as pc

from hflow.curate.manifest import COLUMNS
from hflow.exporters.delivery.episodes import Delivered
from hflow.exporters.pseudonyms import Pseudonyms


def delivered_rows(
    rows: pa.Table, episodes: dict[str, Delivered], pseudonyms: Pseudonyms
) -> pa.Table:
    delivered = [episodes[episode_id] for episode_id in rows["episode_id"].to_pylist()]
    ours = {name: rows[name] for name in COLUMNS.names}
    for name in ("path", "sha256", "size_bytes", "metadata"):
        ours[name] = pa.array([getattr(each, name) for each in delivered], ours[name].type)
    ours["canonical_sha256"] = rows["sha256"]
    queried = {name: rows[name] for name in rows.column_names if name not in ours}
    for field in {field for each in episodes.values() for field in each.withheld}:
        if (name := f"meta_{field}" if f"meta_{field}" in queried else field) in queried:
            is_withheld = pa.array([field in each.withheld for each in delivered])
            queried[name] = pc.if_else(is_withheld, None, queried[name])
    if "source_uri" in queried and queried["source_uri"].type == pa.utf8():
        queried["source_uri"] = _from_their_common_folder(queried["source_uri"])
    theirs = pseudonyms.table(pa.table(queried))
    return pa.table([*ours.values(), *theirs.columns], names=[*ours, *theirs.column_names])


def _from_their_common_folder(uris: pa.ChunkedArray) -> pa.ChunkedArray:
    common = os.path.commonprefix(uris.drop_null().to_pylist())  # noqa: RUF071 - not all are paths
    return pc.utf8_slice_codeunits(uris, common.rfind("/") + 1)
