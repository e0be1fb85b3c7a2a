"""A topic of words as intervals, so that what a recording says of itself is an annotation too."""

import itertools

from hflow.episode import Episode, field_name
from hflow.errors import UsageError
from hflow.steps import Evidence, step


@step("label", version=1)
def text_spans(episode: Episode, *, topic: str = "/subtask", name: str = "subtask") -> Evidence:
    """Make an interval called `name` for each stretch in which a text `topic` says one thing.

    The topic holds `std_msgs/String` messages.

    Words stand until the next message, and empty text ends them. Where importers found words that
    never change, they made a field of them, which gives one interval for the whole episode.
    """
    if topic in episode.topics:
        said = [(each.time_ns, _text_of(each.value, topic)) for each in episode.messages(topic)]
    elif constant := episode.metadata.get(field_name(topic)):
        said = [(episode.start_ns, constant)]
    else:
        return Evidence.not_measurable(f"there is no {topic}")
    changes = [next(same) for _, same in itertools.groupby(said, key=lambda each: each[1])]
    evidence = Evidence()
    for (start_ns, text), (end_ns, _) in itertools.pairwise([*changes, (episode.end_ns + 1, "")]):
        if text and start_ns < end_ns:
            evidence.add_interval(name, start_ns, end_ns, topic=topic, detail=text)
    return evidence


def _text_of(message: object, topic: str) -> str:
    text = dict.get(message, "data") if isinstance(message, dict) else message
    if not isinstance(text, str):
        raise UsageError(f"{topic} has no text in the field `data`. Name a topic of strings.")
    return text.strip()
