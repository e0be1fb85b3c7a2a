"""Questions about an episode's frames, put to a vision-language model that the user serves."""

from hflow.models.questions.asking import ask
from hflow.models.questions.endpoint import Endpoint
from hflow.models.questions.presets import caption, handling, outcome, subtasks

__all__ = ["Endpoint", "ask", "caption", "handling", "outcome", "subtasks"]
