"""Copy an episode's original files into the workspace."""

import re
from pathlib import PurePosixPath

from hflow.catalog.records import Row
from hflow.run.sources.discovery import SourceFile
from hflow.store import Store


def keep(file: SourceFile, store: Store) -> list[Row]:
    """Returns rows of `originals`. A file that several episodes share is copied once."""
    if not (origin := file.origin):
        with file.location.on_disk() as path:
            return [{"object": store.put(path, ".mcap").key}]
    rows, source = [], origin.source()
    for name in (name for name in origin.stats if origin.stats[name] and source.has(name)):
        extension = re.sub(r"[^.\w]", "", PurePosixPath(name).suffix, flags=re.ASCII)[:16]
        key = store.key_of(origin.hashes[name], extension) if name in origin.hashes else None
        if not (key and (store / key).is_file()):
            with source.on_disk(name) as path:
                key = store.put(path, extension).key
        rows.append({"object": key, "name": name})
    return rows
