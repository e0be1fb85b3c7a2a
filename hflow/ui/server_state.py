"""What every route works with: one workspace, as of its latest commit, and who is reviewing it."""

import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Annotated

from fastapi import Depends, Request

from hflow.catalog.catalog import Catalog
from hflow.catalog.layout import is_workspace, require_workspace
from hflow.catalog.log import Log
from hflow.catalog.people import author_or_default
from hflow.catalog.records import Row
from hflow.catalog.revocations import revoked_objects
from hflow.errors import NotFoundError, UsageError
from hflow.labelling import as_labels
from hflow.store import Store, locate
from hflow.ui.collect.station import Station
from hflow.ui.episode_list import EpisodeList
from hflow.ui.episode_query import EpisodeFilter
from hflow.ui.guard import Keys
from hflow.ui.media import Media
from hflow.ui.quality_scores import QualityScores
from hflow.ui.sandbox import Sandbox

MOST_SAMPLES_KEPT = 32


class ServerState:
    def __init__(
        self,
        workspace: str | os.PathLike[str],
        fields: Mapping[str, Sequence[str]],
        author: str | None,
    ) -> None:
        self.store = Store(locate(workspace))
        if not (is_workspace(self.store) or self.store.root.is_folder()):
            require_workspace(self.store)
        self._catalog, self._listing, self._lock = (
            Catalog(self.store),
            EpisodeList(),
            threading.Lock(),
        )
        self.fields = {self._field(name): _values(name, given) for name, given in fields.items()}
        self.author = author_or_default(author)
        self.keys, self.media, self.sandbox = Keys(), Media(), Sandbox(self.store.root.uri)
        self.station: Station | None = None
        self._revoked: tuple[int, set[str]] = -1, set()
        self.quality = QualityScores()
        self._drawn = lru_cache(MOST_SAMPLES_KEPT)(self._draw)

    def catalog(self, as_of: int | None = None) -> Catalog:
        """For reading, since threads share it. A writer opens its own."""
        known = self._catalog.snapshot.commit
        if as_of is not None:
            return Catalog(self.store, as_of)
        if Log(self.store).latest(known) > known:
            self._catalog = Catalog(self.store)
        return self._catalog

    def revoked_objects(self) -> set[str]:
        """The keys of those that are not served."""
        catalog = self.catalog()
        if self._revoked[0] != catalog.snapshot.commit:
            self._revoked = catalog.snapshot.commit, revoked_objects(catalog.reader())
        return self._revoked[1]

    @contextmanager
    def listing(self, as_of: int | None = None) -> Iterator[EpisodeList]:
        """That of an earlier commit is read from the catalog for this one use."""
        catalog = self.catalog()
        with self._lock:
            self._listing.catch_up(catalog)
            if as_of in (None, self._listing.commit):
                yield self._listing
                return
        earlier = EpisodeList()
        earlier.catch_up(self.catalog(as_of))
        yield earlier

    def sample(self, asked: EpisodeFilter) -> tuple[int, list[str]]:
        """The commit as of which it is drawn, and its episodes."""
        commit = self.catalog().snapshot.commit if asked.drawn_at is None else asked.drawn_at
        return commit, self._drawn(asked.sample_key(commit))

    def episode(self, episode_id: str) -> Row:
        """Its row of the listing."""
        with self.listing() as listing:
            query = f"SELECT {listing.facts} FROM episodes WHERE episode_id = ?"
            for row in listing.rows(query, episode_id):
                return row
        raise NotFoundError(f"this workspace has no episode {episode_id}")

    def _draw(self, asked: EpisodeFilter) -> list[str]:
        with self.listing(asked.drawn_at) as listing:
            return asked.draw(listing)

    def _field(self, name: str) -> str:
        (field,) = as_labels({name: None}, self._catalog)
        return field


def _values(field: str, given: Sequence[str]) -> list[str]:
    if isinstance(given, str):
        raise UsageError(f"field {field} takes a list of values, such as ['low', 'high']")
    return list(dict.fromkeys(map(str, given)))


async def _state_of(request: Request) -> ServerState:
    state: ServerState = request.app.state.state
    return state


State = Annotated[ServerState, Depends(_state_of)]
