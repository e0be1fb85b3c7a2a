"""People's labels as they type them, and as their spreadsheets save them."""

from hflow.labelling.labels import as_labels, read_labels

__all__ = ["as_labels", "read_labels"]
