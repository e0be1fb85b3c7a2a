"""Manifests: selections of episodes, pinned for good."""
