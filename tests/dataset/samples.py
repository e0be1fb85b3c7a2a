import numpy as np
from exporters.numbered import assert_as_recorded, numbers_in

FRONT_KEY, WRIST_KEY = "observation.images.front", "observation.images.wrist"


def upright(picture):
    return np.moveaxis(picture, -3, -1)


def number_of(sample, key=FRONT_KEY):
    return numbers_in([upright(sample[key])])[0]


def indexes_of(samples):
    """Each must have the pictures and numbers of its own moment."""
    indexes = []
    for sample in samples:
        state, seed = sample["observation.state"], int(sample["task"][-1])
        for key in FRONT_KEY, WRIST_KEY:
            assert_as_recorded([upright(sample[key])], [state], [sample["action"]], seed)
        indexes.append(int(sample["index"]))
    return indexes


def assert_same(ours, theirs):
    for one, other in zip(ours, theirs, strict=True):
        assert one.keys() == other.keys()
        for key, value in one.items():
            np.testing.assert_array_equal(value, other[key], key)
