"""Turn robot recordings into quality-checked training data.

Names are imported on first use, so `import hflow` loads no heavy library.
"""

import importlib
from typing import TYPE_CHECKING

from hflow.version import __version__ as __version__

__all__ = [
    "Encoding",
    "Episode",
    "EpisodeError",
    "Evidence",
    "Features",
    "Frame",
    "HflowError",
    "MessageDecoder",
    "Mixture",
    "Pipeline",
    "Recorder",
    "Redaction",
    "Series",
    "Step",
    "StoreError",
    "UsageError",
    "Workspace",
    "airflow",
    "checks",
    "doctor",
    "formats",
    "import_episodes",
    "init",
    "inspect",
    "models",
    "step",
    "test",
    "testing",
    "ui",
    "upload",
    "verify",
]

if TYPE_CHECKING:
    from hflow import airflow, checks, doctor, formats, models, testing, ui
    from hflow.align import Features
    from hflow.dataset import Mixture
    from hflow.episode import Episode, Frame, Series
    from hflow.errors import EpisodeError, HflowError, StoreError, UsageError
    from hflow.messages import MessageDecoder
    from hflow.pipeline import Pipeline
    from hflow.record.recorder import Recorder
    from hflow.redaction import Redaction
    from hflow.steps.evidence import Evidence
    from hflow.steps.step import Step, step
    from hflow.video.settings import Encoding
    from hflow.workspace import Workspace, import_episodes, init, inspect, test, upload, verify
else:
    _HOMES = {
        "align": ("Features",),
        "dataset": ("Mixture",),
        "episode": ("Episode", "Frame", "Series"),
        "errors": ("EpisodeError", "HflowError", "StoreError", "UsageError"),
        "messages": ("MessageDecoder",),
        "pipeline": ("Pipeline",),
        "record.recorder": ("Recorder",),
        "redaction": ("Redaction",),
        "steps": ("Evidence", "Step", "step"),
        "video.settings": ("Encoding",),
        "workspace": (
            "Workspace",
            "import_episodes",
            "init",
            "inspect",
            "test",
            "upload",
            "verify",
        ),
    }

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'hflow' has no attribute {name!r}")
        for home, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f"hflow.{home}"), name)
        return importlib.import_module(f"hflow.{name}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
