"""The installed importers, and which of them a file's or a folder's name calls for."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache

from hflow.errors import DecodeError, HflowError, StoreError, UsageError, cause_of, choices
from hflow.importers.interface import Importer
from hflow.importers.source import LocatedSource
from hflow.plugins import Plugins, options_of, with_options
from hflow.store import Location

IMPORTERS = Plugins[type[Importer]]("hflow.importers", Importer, classes=True)


@cache
def importer_of(format: str) -> Importer | None:
    """With its default options. None if it is not installed, or is broken."""
    return IMPORTERS.create(format)


@cache
def importers() -> dict[str, Importer]:
    """By the name of their format, in the order in which they are asked."""
    found = [(name, importer) for name in IMPORTERS.names() if (importer := importer_of(name))]
    return dict(sorted(found, key=lambda item: -item[1].priority))


@cache
def endings() -> tuple[str, ...]:
    return tuple(dict.fromkeys(end for each in importers().values() for end in each.endings))


@cache
def preview_endings() -> tuple[str, ...]:
    """Of the files that may be only a view of other recordings."""
    return tuple(
        end for each in importers().values() if each.may_be_preview for end in each.endings
    )


@cache
def any_ending() -> str:
    """As a regular expression."""
    return f"(?i:{'|'.join(map(re.escape, endings()))})"


def stem_of(name: str) -> str:
    return re.sub(f"{any_ending()}$", "", name)


def importers_of_file(name: str) -> dict[str, Importer]:
    lower = name.lower()
    return {format: each for format, each in importers().items() if lower.endswith(each.endings)}


def companion_endings(name: str) -> tuple[str, ...]:
    """Of the files that may belong to this recording."""
    return tuple(end for each in importers_of_file(name).values() for end in each.companion_endings)


def importers_of_folder(holds: Callable[[str], bool]) -> dict[str, Importer]:
    """`holds` says whether the folder has one of their `required_paths`."""
    return {
        format: each
        for format, each in importers().items()
        if each.required_paths and all(map(holds, each.required_paths))
    }


def pieces_of(source: LocatedSource, beside: Iterable[str]) -> list[str]:
    """The files of the recording that this file belongs to, in order. Perhaps it alone."""
    for format, importer in importers_of_file(source.name).items():
        try:
            pieces = list(importer.recording_files(source, beside))
        except Exception as error:
            _blame(format, "recording_files", error)
            continue
        if pieces and pieces != [source.name]:
            return pieces
    return [source.name]


def folders_of(dataset: LocatedSource) -> list[Location]:
    """Its own, and those outside it whose videos belong to it."""
    folders = [dataset.folder]
    for format, importer in importers_of_folder(dataset.holds).items():
        try:
            folders += [dataset.at(name) for name in importer.companion_folders(dataset)]
        except Exception as error:
            _blame(format, "companion_folders", error)
    return folders


def recognised(source: LocatedSource, options: Mapping[str, object]) -> tuple[str, Importer]:
    """A source's format, and its importer with those of the options that it takes.

    Raises DecodeError if the source is in no known format.
    """
    found = importers_of_file(source.name) if source.name else importers_of_folder(source.holds)
    refusals: list[HflowError] = []
    for format, default in found.items():
        importer = _with_own(default, options)
        try:
            if importer.recognises(source):
                return format, importer
        except StoreError:
            raise
        except HflowError as error:  # another format may still be able to read it
            refusals.append(error)
        except Exception as error:
            _blame(format, "recognises", error)
    if refusals:
        raise refusals[0]
    if found:
        raise DecodeError(f"it is not laid out as {' or '.join(found)}")
    raise DecodeError(f"its name does not end as a known format's does: {', '.join(endings())}")


def require_known(options: Mapping[str, object]) -> None:
    """Raises UsageError for an option that no format has, or whose value none of them can take."""
    for name, value in options.items():
        takers = [each for each in importers().values() if name in options_of(each)]
        if not takers:
            known = {option for each in importers().values() for option in options_of(each)}
            raise UsageError(f"no format has an option {name!r}. {choices(name, known)}")
        refusals = []
        for importer in takers:
            try:
                with_options(importer, {name: value})
            except UsageError as error:
                refusals.append(error)
        if len(refusals) == len(takers):
            raise refusals[0]


def _with_own(importer: Importer, options: Mapping[str, object]) -> Importer:
    return with_options(importer, {n: v for n, v in options.items() if n in options_of(importer)})


def _blame(format: str, method: str, error: Exception) -> None:
    """A stranger's fault costs only its own format."""
    if IMPORTERS.is_built_in(format) or isinstance(error, StoreError):
        raise error
    IMPORTERS.warn(format, f"its `{method}` raised {cause_of(error)}")
