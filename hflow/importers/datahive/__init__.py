"""DataHive: an episode's HDF5 file, its videos, its row of `trials.csv` and the robot's profile.

Its modules load when they are needed, since an upload reads `sheet` and has no use for h5py.
"""

from collections.abc import Iterable

from hflow.importers.interface import Options, Part, Warn
from hflow.importers.recording import Recording
from hflow.importers.source import Source


def recognises(source: Source) -> bool:
    from hflow.importers.datahive.listing import is_episode

    return is_episode(source)


def episodes(source: Source, warn: Warn) -> Iterable[Part]:
    from hflow.importers.datahive.listing import part_of

    return [part_of(source, warn)]


def convert(source: Source, part: Part, out: Recording, options: Options) -> None:
    from hflow.importers.datahive.streams import write_streams

    write_streams(source, out)
