"""Definitions of ROS 2's standard types, which bags from before Iron do not carry."""

from collections.abc import Iterator
from functools import cache

from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_typestore
from rosbags.typesys.store import Typestore

RELEASES = (Stores.ROS2_HUMBLE, Stores.ROS2_FOXY, Stores.ROS2_DASHING, Stores.LATEST)
"""The likeliest first. Some types have changed between them."""

_store = cache(get_typestore)


def standard_definition(name: str, sample: bytes | None) -> bytes:
    """That of the first release under which a sample message decodes. Empty for a custom type."""
    fitting = (store for store in _stores_with(name) if not sample or _fits(store, name, sample))
    store = next(fitting, None) or next(_stores_with(name), None)
    return store.generate_msgdef(name, ros_version=2)[0].encode() if store else b""


def _stores_with(name: str) -> Iterator[Typestore]:
    return (store for store in map(_store, RELEASES) if name in store.fielddefs)


def _fits(store: Typestore, name: str, sample: bytes) -> bool:
    try:
        store.deserialize_cdr(sample, name)
    except SerdeError:
        return False
    return True
