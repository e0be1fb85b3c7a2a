"""Writing a manifest out in other formats."""

from hflow.workspace.curation import Curation


class Exporting(Curation):
    pass
