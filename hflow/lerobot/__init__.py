"""Lets LeRobot 0.7 read a manifest with no export. Importing this package registers the reader.

    lerobot-train --dataset.discover_packages_path=hflow.lerobot \\
        --dataset.root=file:///data/workspace --dataset.repo_id=training@2 ...

LeRobot first asks for a local `meta` folder, which `meta` writes into the cache. It then gets
each item from `reader`.
"""

from lerobot.datasets.storage import register_dataset_reader

from hflow.lerobot.meta import STORAGE_FORMAT

register_dataset_reader(STORAGE_FORMAT, "hflow.lerobot.reader")
