"""An episode: reading it, editing it lazily, and writing it in canonical form."""

from hflow.episode.columns import Column, ColumnStore
from hflow.episode.episode import Episode, columns_of
from hflow.episode.metadata import field_name
from hflow.episode.roles import ACTION, STATE, NamedRoles, Roles, RoleSource, words_of
from hflow.episode.series import Series
from hflow.episode.values import Frame, Message, Topic
from hflow.video.signals import Signals

__all__ = [
    "ACTION",
    "STATE",
    "Column",
    "ColumnStore",
    "Episode",
    "Frame",
    "Message",
    "NamedRoles",
    "RoleSource",
    "Roles",
    "Series",
    "Signals",
    "Topic",
    "columns_of",
    "field_name",
    "words_of",
]
