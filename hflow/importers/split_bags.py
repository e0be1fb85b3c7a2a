"""A rosbag2 that is split over files, in a folder of its own.

They are NAME_0, NAME_1 and so on, or in the newest releases 0_NAME_TIME, 1_NAME_TIME and so on.
"""

import itertools
import re
from collections.abc import Iterable

from hflow.container.records import MCAP_ENDINGS
from hflow.errors import DecodeError
from hflow.importers.interface import Part, Source, Warn
from hflow.importers.source import LocatedSource
from hflow.store.location import Listing

INDEX, INDEX_KEY = "metadata.yaml", "rosbag2_bagfile_information"
PIECE = re.compile(r"(?P<stem>.+)_(?P<number>\d+)(?P<ending>\.(?:db3|mcap))(?:\.zstd)?")
TIME = r"\d{4}_\d\d_\d\d-\d\d_\d\d_\d\d"
TIMED_PIECE = re.compile(
    rf"(?P<number>\d+)_(?P<stem>.+)_{TIME}(?P<ending>\.(?:db3|mcap))(?:\.zstd)?"
)
STAMPED = re.compile(f"_?{TIME}$")
"""How the name ends that a recorder gives to a bag."""


def bag_pieces(source: Source, beside: Iterable[str]) -> list[str]:
    """The files of the bag that this file belongs to, in order. Perhaps it alone.

    Numbered files are one bag only if rosbag2's index is beside them or they bear their
    folder's name, since people number episodes in the same way.
    """
    if own := TIMED_PIECE.fullmatch(source.name):
        return _timed_pieces(source, own, beside)
    if not (own := PIECE.fullmatch(source.name)):
        return [source.name]
    if own["stem"] != source.folder_name and own["stem"] not in _index(source):
        return [source.name]
    pieces = {
        int(piece["number"]): piece[0]
        for piece in map(PIECE.fullmatch, sorted(beside, reverse=True))
        if piece and (piece["stem"], piece["ending"]) == (own["stem"], own["ending"])
    }
    return [pieces[number] for number in sorted(pieces)]


def _timed_pieces(source: Source, own: re.Match[str], beside: Iterable[str]) -> list[str]:
    pieces = {
        piece[0].removesuffix(".zstd"): piece
        for piece in map(TIMED_PIECE.fullmatch, sorted(beside, reverse=True))
        if piece and (piece["stem"], piece["ending"]) == (own["stem"], own["ending"])
    }
    if listed := _listed_timed_pieces(source, own):
        pieces = {name: piece for name, piece in pieces.items() if name in listed}
    numbered = {int(piece["number"]): piece[0] for piece in pieces.values()}
    # A number that comes twice shows that several bags were put in one folder.
    if len(numbered) < len(pieces) or source.name.removesuffix(".zstd") not in pieces:
        return [source.name]
    return [numbered[number] for number in sorted(numbered)]


def _listed_timed_pieces(source: Source, own: re.Match[str]) -> list[str]:
    pattern = rf"\d+_{re.escape(own['stem'])}_{TIME}{re.escape(own['ending'])}"
    return list(dict.fromkeys(re.findall(pattern, _index(source))))


def holds_split_mcap(listing: Listing) -> bool:
    """Whether several of a folder's MCAP files are pieces of the bag whose index is there."""
    if INDEX not in listing.files:
        return False
    names = [n for n in listing.files if n.lower().endswith(MCAP_ENDINGS) and n[0] != "."]
    return len(names) > 1 and len(bag_pieces(LocatedSource(listing.folder, names[0]), names)) > 1


def is_in_a_bags_folder(source: Source, has_index: bool) -> bool:
    """A crashed bag has no index. Then its name must tell it from MCAP files numbered by hand."""
    timed = TIMED_PIECE.fullmatch(source.name)
    if timed and timed["stem"] == STAMPED.sub("", source.folder_name):
        return True
    own = PIECE.fullmatch(source.name)
    is_telling = own and (own["ending"] == ".db3" or STAMPED.search(own["stem"]))
    if own and is_telling and own["stem"] == source.folder_name:
        return True
    return has_index and source.name.removesuffix(".zstd") in _index(source)


def bag_part(source: Source, warn: Warn) -> Part:
    """The bag as one episode. Its context names the pieces that would be noticed if they came."""
    pieces = bag_pieces(source, source.names())
    if timed := TIMED_PIECE.fullmatch(pieces[-1]):
        return _timed_part(source, pieces, timed, warn)
    last = PIECE.fullmatch(pieces[-1])
    if not last or (len(pieces) == 1 and last["stem"] not in source.folder_name + _index(source)):
        return Part("", tuple(pieces))
    numbers = {int(piece["number"]) for piece in map(PIECE.fullmatch, pieces) if piece}
    listed = map(int, re.findall(rf"{re.escape(last['stem'])}_(\d+)\.", _index(source)))
    ending = last[0][last.start("ending") :]
    lost, following = (
        [f"{last['stem']}_{number}{ending}" for number in sorted(each)]
        for each in (set(listed) - numbers, {max(numbers) + 1})
    )
    return Part("", tuple(pieces), (INDEX, *lost, *following), details={"lost": lost})


def _timed_part(source: Source, pieces: list[str], last: re.Match[str], warn: Warn) -> Part:
    """The next piece's name cannot be foreseen, but a listing that warns is always made again."""
    present = [name.removesuffix(".zstd") for name in pieces]
    listed = _listed_timed_pieces(source, last)
    suffix = last[0][last.end("ending") :]
    lost = [name + suffix for name in listed if name not in present] if present[0] in listed else []
    context = (INDEX, *lost)
    if not listed:
        warn(f"no {INDEX} lists the bag's files, so its last ones may be missing")
        numbers = [int(name.partition("_")[0]) for name in pieces]
        lost = [f"file {a + 1} of the bag" for a, b in itertools.pairwise(numbers) if b > a + 1]
    return Part("", tuple(pieces), context, details={"lost": lost})


def lost_pieces(bag: Part) -> list[str]:
    """Those that its index lists, and that are not there."""
    return list(bag.details.get("lost", ()))


def _index(source: Source) -> str:
    try:
        text = source.text(INDEX)
    except (DecodeError, UnicodeError, PermissionError):
        return ""
    return text if INDEX_KEY in text else ""
