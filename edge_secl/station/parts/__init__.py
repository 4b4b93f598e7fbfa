"""Finds each part in a stream of frames, follows it, and cuts it out once.

Motion is sought in a shrunken copy of each frame, whose pixels are called *cells*.
"""

from collections.abc import Callable

from edge_secl.inference.predictor import Predictor
from edge_secl.station.parts.motion import MotionFinder
from edge_secl.station.parts.objects import ObjectsFinder
from edge_secl.station.results import Finder


def finder(find: str, model: Callable[[], Predictor]) -> Finder:
    """`find` is "motion", which needs no model, or the name of a task of objects."""
    return MotionFinder() if find == "motion" else ObjectsFinder(find, model)
