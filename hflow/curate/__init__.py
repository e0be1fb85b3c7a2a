"""Manifests: selections of episodes, pinned for good."""

from hflow.curate.manifest import Manifest, open_manifest
from hflow.curate.selection import curate

__all__ = ["Manifest", "curate", "open_manifest"]
