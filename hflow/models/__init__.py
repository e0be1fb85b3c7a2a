"""Ready-made steps that use models.

Making one loads no model and uses no network. A worker does that once, as the step's `setup`, and
refuses a model that is not the one in the step's key.
"""

from hflow.models.embeddings import embedding
from hflow.models.face_tracking import faces
from hflow.models.hand_tracking import hands
from hflow.models.questions import Endpoint, ask, caption, handling, outcome, subtasks
from hflow.models.text_search import moments

__all__ = [
    "Endpoint",
    "ask",
    "caption",
    "embedding",
    "faces",
    "handling",
    "hands",
    "moments",
    "outcome",
    "subtasks",
]
