"""Training straight from a manifest."""
