"""Which topic of states follows which topic of commands."""

from collections import defaultdict
from collections.abc import Hashable, Iterable

import numpy as np
from numpy.typing import NDArray

from hflow.checks.joints.reading import JointTopic
from hflow.episode import words_of

Index = dict[Hashable, NDArray[np.intp]]

SIDES = frozenset({"left", "right"})


class States:
    """The state topics, indexed by their joints and by the words of their names."""

    def __init__(self, topics: list[JointTopic]) -> None:
        self._topics = topics
        self._with_word = _index(words_of(topic.name) for topic in topics)
        self._with_joint = _index(topic.joint_names for topic in topics)
        self._with_just = _index([frozenset(topic.joint_names)] for topic in topics)
        self._word_counts = np.array([len(words_of(topic.name)) for topic in topics])

    def following(self, commands: JointTopic) -> JointTopic | None:
        """Of those with the same joints, the one most alike in name. None if that is unclear."""
        words, joints = words_of(commands.name), commands.joint_names
        fits = self._count(self._with_joint, (name for name in joints if not name.isdigit()))
        fits += self._count(self._with_just, [frozenset(joints)])
        sides = self._count(self._with_word, SIDES - words) + len(words & SIDES)
        shared = self._count(self._with_word, words)
        likeness = shared / np.maximum(len(words) + self._word_counts - shared, 1)
        likeness[(fits == 0) | (sides == 2)] = -1
        best = np.flatnonzero(likeness == likeness.max(initial=0))
        return self._topics[best[0]] if len(best) == 1 else None

    def _count(self, index: Index, keys: Iterable[Hashable]) -> NDArray[np.intp]:
        """How many of the keys each topic has."""
        counts = np.zeros(len(self._topics), np.intp)
        for key in index.keys() & keys:
            counts[index[key]] += 1
        return counts


def _index(keys_of_each: Iterable[Iterable[Hashable]]) -> Index:
    places = defaultdict(list)
    for at, keys in enumerate(keys_of_each):
        for key in keys:
            places[key].append(at)
    return {key: np.array(found) for key, found in places.items()}
