"""Hands in one picture: one model proposes palms, and another finds the joints around each.

The sizes and thresholds are those of MediaPipe's own graph for still pictures.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hflow.models.litert import Detector, Network, Numbers, Square, overlap

PALM_INPUT_PX, LANDMARK_INPUT_PX = 192, 224
PALM_GRIDS = (8, 2), (16, 6)
WRIST, MIDDLE_KNUCKLE = 2, 4
"""Among a palm's points, of which the first two are its box's centre and size."""
SAME_HAND = 0.5
"""The overlap of two boxes above which they are one."""
HAND_PER_PALM = 2.6
DEPTH_SCALE = 0.4
MOST_HANDS = 2


@dataclass(frozen=True)
class Hand:
    side: str
    """The person's left or right, in a picture that is not mirrored."""
    confidence: float
    pixels: Numbers
    """21 joints: x, y, and depth from the wrist at about the same scale."""
    metres: Numbers
    """The same, around the hand's centre."""


class HandFinder:
    def __init__(self, palm_model: bytes, landmark_model: bytes) -> None:
        self._palms = Detector(Network(palm_model, "hands"), PALM_INPUT_PX, PALM_GRIDS)
        self._landmarks = Network(landmark_model, "hands")

    def find(self, picture: NDArray[np.uint8], confidence: float) -> list[Hand]:
        whole, squares = Square.around(picture), list[Square]()
        cut = whole.cut_from(picture, PALM_INPUT_PX, black_beyond=True)
        for square in map(_around_hand, self._palms.find(cut, whole, confidence)):
            if all(overlap(square.box, other.box) <= SAME_HAND for other in squares):
                squares.append(square)
            if len(squares) == MOST_HANDS:
                break
        found = (self._hand_in(picture, square) for square in squares)
        return [hand for hand in found if hand.confidence > confidence]

    def _hand_in(self, picture: NDArray[np.uint8], square: Square) -> Hand:
        cut = square.cut_from(picture, LANDMARK_INPUT_PX, black_beyond=False)
        joints, presence, rightness, world = self._landmarks(cut)
        pixels, metres = joints.reshape(-1, 3), world.reshape(-1, 3)
        pixels[:, :2] = square.in_picture(pixels[:, :2], LANDMARK_INPUT_PX)
        pixels[:, 2] *= square.side / LANDMARK_INPUT_PX / DEPTH_SCALE
        metres[:, :2] = metres[:, :2] @ square.turn
        return Hand("right" if rightness[0] > 0.5 else "left", float(presence[0]), pixels, metres)


def _around_hand(palm: Numbers) -> Square:
    """Turned so that the fingers point up, and moved towards them."""
    centre, size = palm[:2]
    across, down = palm[MIDDLE_KNUCKLE] - palm[WRIST]
    angle = math.atan2(across, -down)
    to_fingers = np.array([math.sin(angle), -math.cos(angle)])
    return Square(centre + to_fingers * size[1] / 2, size.max() * HAND_PER_PALM, angle)
