"""`hflow annotate`: spans with words, from a file to the catalog's marks.

`files` finds the spans in a spreadsheet or in JSON, `timelines` turns their seconds and frames into
log times, and `importing` records them.
"""

from hflow.annotating.importing import Annotating, AnnotationOptions, annotate

__all__ = ["Annotating", "AnnotationOptions", "annotate"]
