"""An episode: reading it, editing it lazily, and writing it in canonical form."""

from hflow.episode.episode import Episode
from hflow.episode.series import Series
from hflow.episode.values import Frame, Message, Topic

__all__ = ["Episode", "Frame", "Message", "Series", "Topic"]
