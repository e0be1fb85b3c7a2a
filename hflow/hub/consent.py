"""Keep an upload from sending an episode whose consent was withdrawn after the export.

Such a folder is refused whole. Its indexes, statistics and report hold the episode too, and most
formats join episodes in their files, so leaving files out would not leave the episode out.
"""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from hflow.catalog import deliveries, queries
from hflow.catalog.catalog import Catalog
from hflow.catalog.layout import require_workspace
from hflow.catalog.reader import Reader
from hflow.catalog.revocations import revoked_among
from hflow.errors import HflowError, UsageError
from hflow.exporters.checksums import hash_of_all, hashes_under
from hflow.exporters.origins import Origin, origin_at, origin_of
from hflow.exporters.row_files import LISTING, listed_episodes
from hflow.formats.mcap.verification import DESCRIPTION
from hflow.store import Store, locate
from hflow.units import plural, some

EPISODE_FILE = re.compile(r"(?:^|/)(?:episodes|videos)/(?:\w\w/)?([0-9a-f]{16,})[-_.]")
BAG_OR_TRIAL = re.compile(r"episode_\d{6}_0\.mcap|_t[0-9a-f]{12}(c\d+)?\.h5")
"""As hflow names them, in the formats that have no other sign of it."""
NAME_IT = "Name the workspace that it came from with -w (workspace=)"


def require_consent(root: Path, paths: Collection[str], store: Store | None) -> list[str]:
    """Raises if the folder holds a revoked episode. Gives warnings of what could not be checked."""
    origins, unnoted = _origins(root, paths)
    if store:
        require_workspace(store)
        reader = Catalog(store).reader()
        episodes = {*_named_in(root, paths), *(each for o in origins for each in o.episodes)}
        if not (episodes or origins):
            episodes = _recorded(reader, root, paths)
        if episodes and not queries.registrations(reader, episodes):
            raise UsageError(f"{store.root} has none of the episodes in {root}. {NAME_IT}.")
        _refuse_revoked(reader, root, episodes)
        if not (episodes or origins):
            return [_unchecked(root, f"{store.root} has no record of an export with these files")]
        return []
    warnings = []
    for origin in origins:
        try:
            require_workspace(noted := Store(locate(origin.workspace)))
            reader = Catalog(noted).reader()
        except (HflowError, OSError):
            warnings.append(_unchecked(root, f"{origin.workspace} cannot be read. {NAME_IT}"))
        else:
            _refuse_revoked(reader, root, origin.episodes)
    if unnoted:
        warnings.append(_unchecked(root, f"this machine has no note of the export. {NAME_IT}"))
    return warnings


def _origins(root: Path, paths: Collection[str]) -> tuple[list[Origin], bool]:
    """Of the exports that the folder is, holds or lies in; and whether any export has no note."""
    own = origin_of(root) or next(filter(None, map(origin_at, root.resolve().parents)), None)
    found, homes = [own] if own else [], {PurePosixPath(".")} if own else set()
    signs = [p for p in map(PurePosixPath, paths) if p.name in (DESCRIPTION, LISTING)]
    inner = {PurePosixPath(path.partition("/")[0]) for path in paths if "/" in path}
    for folder in sorted({*(() if own else inner), *(sign.parent for sign in signs)} - homes):
        if origin := origin_of(root / folder):
            found.append(origin)
            homes.add(folder)
    others = filter(BAG_OR_TRIAL.search, paths)
    is_unnoted = any(sign.parent not in homes for sign in signs) or any(
        homes.isdisjoint(PurePosixPath(path).parents) for path in others
    )
    return found, is_unnoted


def _named_in(root: Path, paths: Collection[str]) -> Iterator[str]:
    """The episodes that the folder itself tells of. Bags, DataHive and plug-ins may not."""
    for path in paths:
        if match := EPISODE_FILE.search(path):
            yield match[1]
        elif PurePosixPath(path).name == LISTING:
            with suppress(ValueError, KeyError, TypeError):
                yield from (place[0] for _, place in listed_episodes(root / path))


def _recorded(reader: Reader, root: Path, paths: Collection[str]) -> set[str]:
    """By the hashes of its files, which takes a reading of them all."""
    hashes = hashes_under(root, {})
    exported = {path: hashes[path] for path in sorted(paths) if path in hashes}
    without_card = {path: sha256 for path, sha256 in exported.items() if path != "README.md"}
    folders = map(hash_of_all, (hashes, exported, without_card))
    return deliveries.episodes_in(reader, list(folders), hashes.values())


def _refuse_revoked(reader: Reader, root: Path, episodes: Collection[str]) -> None:
    if revoked := sorted(revoked_among(reader, episodes)):
        raise UsageError(
            f"{root} holds {plural(len(revoked), 'revoked episode')}, so nothing was sent: "
            f"{some(revoked)}. Export the manifest again to a new folder, which leaves such "
            "episodes out, and upload that with --prune to delete them from the repository. "
            "Its history still has whatever was sent before."
        )


def _unchecked(root: Path, why: str) -> str:
    return f"{root} was not checked for revoked episodes, as {why}"
