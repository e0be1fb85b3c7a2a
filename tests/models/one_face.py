"""Importing this makes `models.faces` find one face in every frame, with no model."""

import numpy as np

from hflow.models.face_tracking import FaceFinderLoader
from hflow.models.face_tracking.finder import Face


class OneFace:
    def find(self, picture, smallest_px):
        return [Face(np.array([[280.0, 90.0], [360.0, 190.0]]), 0.9)]


FaceFinderLoader.__call__ = lambda loader: OneFace()
