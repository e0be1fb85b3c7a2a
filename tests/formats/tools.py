"""The formats' own tools, in the environments that `make test-formats` installs."""

import os

import pytest
from support import ROOT


def tool(name):
    """Its `bin` folder. One that `TOOLS` asks for must be there."""
    folder = ROOT / f".venv-{name}"
    wanted = os.environ.get("HFLOW_TOOLS")
    if wanted is not None and name not in wanted.split():
        pytest.skip(f"TOOLS leaves out {name}")
    if not (folder / ".ready").exists():
        (pytest.fail if wanted else pytest.skip)(f"{folder} is missing; see make test-formats")
    return folder / "bin"


def offline(home):
    """An environment in which no tool calls out, or reads or writes the user's own settings."""
    return {
        "PATH": os.environ["PATH"],
        "HOME": str(home),
        "HF_HOME": str(home / "huggingface"),
        "HF_HUB_OFFLINE": "1",
        "HF_DATASETS_OFFLINE": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "DO_NOT_TRACK": "1",
        "WANDB_MODE": "disabled",
        "NO_GCE_CHECK": "true",
        "DATAHIVE_CONFIG_HOME": str(home / "datahive"),
        "CUDA_VISIBLE_DEVICES": "",
    }
