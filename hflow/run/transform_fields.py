"""The metadata that transforms see: the recording's own, and the fields that each declares.

A declared value is only laid over the episode's fields while a transform reads them. So it is never
written into the canonical file, where it would outlive its sidecar and could name a person.
"""

from collections.abc import Mapping, Sequence

from hflow.catalog.records import Inputs
from hflow.catalog.watched_metadata import WatchedMetadata, merged_fields
from hflow.episode import Episode


class TransformFields:
    """Of one ingest. It also notes the reads of lazy edits, such as `map_frames`."""

    def __init__(
        self, declared: Mapping[str, Sequence[str]], outside: Mapping[str, str | None]
    ) -> None:
        """`declared` is by transform. `outside` is what sidecars, the path and labels say."""
        self._declared = declared
        self._values = {name: outside.get(name) for names in declared.values() for name in names}
        self._read: dict[str, dict[str, str | None]] = {}

    def shown_to(self, transform: str, episode: Episode) -> Episode:
        names, read = self._declared[transform], self._read.setdefault(transform, {})
        given = {name: value for name in names if (value := self._values[name]) is not None}
        return episode._with_metadata_view(
            lambda own: WatchedMetadata(merged_fields(own, given, {}), read)
        )

    def noted_in(self, inputs: Inputs) -> Inputs:
        undeclared = {
            transform: {name: read[name] for name in sorted(names)}
            for transform, read in self._read.items()
            if (names := read.keys() - self._declared[transform])
        }
        return inputs._replace(metadata=self._values, undeclared=undeclared)
