"""edge-secl learns image tasks one after another on a small device, and forgets none.

result = edge_secl.learn("photos/beans")
edge_secl.Predictor("edge-secl-store").predict("leaf.jpg").label
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from edge_secl.errors import BudgetError, EdgeSeclError, HarmError, ImageError, InputError, StoreError, UnknownTaskError

if TYPE_CHECKING:
    from edge_secl.api.editing import forget, rename, rollback, set_threshold
    from edge_secl.api.evaluation import evaluate
    from edge_secl.api.learning import learn
    from edge_secl.api.ledger import approve, lessons, undo
    from edge_secl.api.merging import merge
    from edge_secl.api.overview import status
    from edge_secl.api.reviewing import review
    from edge_secl.api.teaching import Taught, Teacher
    from edge_secl.api.tuning import tune
    from edge_secl.inference.predictor import Prediction, Predictor
    from edge_secl.station.records import counts, history
    from edge_secl.station.watching import watch

__all__ = [
    "BudgetError",
    "EdgeSeclError",
    "HarmError",
    "ImageError",
    "InputError",
    "Prediction",
    "Predictor",
    "StoreError",
    "Taught",
    "Teacher",
    "UnknownTaskError",
    "approve",
    "counts",
    "evaluate",
    "forget",
    "history",
    "learn",
    "lessons",
    "merge",
    "rename",
    "review",
    "rollback",
    "set_threshold",
    "status",
    "tune",
    "undo",
    "watch",
]

# Imported on first use, so that `edge-secl --help` loads neither numpy nor onnxruntime.
_HOMES = {
    "learn": "api.learning",
    "evaluate": "api.evaluation",
    "merge": "api.merging",
    "review": "api.reviewing",
    "status": "api.overview",
    "tune": "api.tuning",
    **dict.fromkeys(("Taught", "Teacher"), "api.teaching"),
    **dict.fromkeys(("approve", "lessons", "undo"), "api.ledger"),
    **dict.fromkeys(("counts", "history"), "station.records"),
    "watch": "station.watching",
    **dict.fromkeys(("Prediction", "Predictor"), "inference.predictor"),
    **dict.fromkeys(("forget", "rename", "rollback", "set_threshold"), "api.editing"),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"edge_secl.{_HOMES[name]}"), name)
