"""Training straight from a manifest, with no export in between.

`indexing` aligns every row once, and `index` is what that leaves in the local cache: the numbers,
and where each picture lies in the canonical files. `dataset` makes samples of those, with pictures
that `pictures` decodes from what `ranges` fetches. `order` shuffles, and `stream` follows it.
"""

from hflow.dataset.dataset import Dataset
from hflow.dataset.mixture import Mixture

__all__ = ["Dataset", "Mixture"]
