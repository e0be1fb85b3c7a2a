"""Questions that most corpora need."""

from typing import Any

from hflow.extras import needing
from hflow.models.questions.asking import ask
from hflow.models.questions.endpoint import Endpoint
from hflow.models.sampling import Cameras
from hflow.steps import Step

OUTCOME = (
    'These frames run from the start to the end of an attempt at the task "{task}". '
    "Describe how things stand in the last frame, and then say whether the task was completed."
)
CAPTION = (
    "These frames are from one recording. Describe in one sentence what is happening, and where."
)
HANDLING = (
    "Is a person's hand holding, moving or working on an object? "
    "If so, name the object in a few words."
)
SUBTASK = (
    "These frames run from the start to the end of one step of a longer task. Give that step as a "
    "short command that names the object, in at most eight words."
)


def outcome(endpoint: Endpoint, *, frames: int = 4, cameras: Cameras = "*") -> Step:
    """Make a step that judges the outcome, as `model_success` and `model_end_state`.

    The model is told the task, and not the recorded outcome. `endpoint`, `frames` and `cameras` are
    as for `ask`.
    """
    answer = _form("Outcome", end_state=_text(300), success=bool)
    return ask(endpoint, "outcome", OUTCOME, answer, frames=frames, cameras=cameras)


def caption(endpoint: Endpoint, *, frames: int = 4, cameras: Cameras = "*") -> Step:
    """Make a step that describes the episode in words, as `model_caption`.

    `endpoint`, `frames` and `cameras` are as for `ask`.
    """
    answer = _form("Caption", caption=_text(300))
    return ask(endpoint, "caption", CAPTION, answer, frames=frames, cameras=cameras)


def handling(endpoint: Endpoint, *, every_s: float = 2.0, cameras: Cameras = "*") -> Step:
    """Make a step that asks, once `every_s`, whether a hand is handling an object.

    It stores `model_handling_share`, its intervals, and the objects. `endpoint` and `cameras` are
    as for `ask`.
    """
    answer = _form("Handling", handling=bool, object=_text(80))
    return ask(endpoint, "handling", HANDLING, answer, frames=1, every_s=every_s, cameras=cameras)


def subtasks(
    endpoint: Endpoint, *, during: str = "segments", frames: int = 3, cameras: Cameras = "*"
) -> Step:
    """Make a step that puts each interval of the earlier step `during` into words.

    It stores them as the intervals `model_subtask`. `endpoint`, `frames` and `cameras` are as for
    `ask`.
    """
    answer = _form("Subtask", subtask=_text(80))
    return ask(endpoint, "subtasks", SUBTASK, answer, frames=frames, during=during, cameras=cameras)


def _form(name: str, **fields: Any) -> Any:
    with needing("questions", "a vision-language step"):
        from pydantic import create_model
    return create_model(name, **fields)


def _text(most_letters: int) -> Any:
    """The bound stops a small model that repeats itself. A longer answer is still valid."""
    with needing("questions", "a vision-language step"):
        from pydantic import Field
    return str, Field(json_schema_extra={"maxLength": most_letters})
