"""`tf.train.Example`, which holds an episode as one flat list for each feature."""

import zlib
from typing import Any

import numpy as np
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import Error
from google.protobuf.message_factory import GetMessageClass
from numpy.typing import NDArray

from hflow.errors import DecodeError
from hflow.importers.rlds.features import Feature

LISTS = {"bytes": Field.TYPE_BYTES, "float": Field.TYPE_FLOAT, "int64": Field.TYPE_INT64}


def _example_class() -> Any:
    file = FileDescriptorProto(name="example.proto", syntax="proto3")
    feature = file.message_type.add(name="Feature")
    for number, (name, kind) in enumerate(LISTS.items(), 1):
        values = file.message_type.add(name=f"{name.title()}List")
        values.field.add(name="value", number=1, type=kind, label=Field.LABEL_REPEATED)
        feature.field.add(name=f"{name}_list", number=number, type_name=values.name)
    features = file.message_type.add(name="Features")
    entry = features.nested_type.add(name="FeatureEntry", options={"map_entry": True})
    entry.field.add(name="key", number=1, type=Field.TYPE_STRING)
    entry.field.add(name="value", number=2, type_name=feature.name)
    features.field.add(name="feature", number=1, type_name=entry.name, label=Field.LABEL_REPEATED)
    file.message_type.add(name="Example").field.add(name="features", number=1, type_name="Features")
    pool = DescriptorPool()
    pool.Add(file)
    return GetMessageClass(pool.FindMessageTypeByName("Example"))


Example = _example_class()


def parse(payload: bytes) -> Any:
    """Its lists, by key."""
    try:
        return Example.FromString(payload).features.feature
    except Error as error:
        raise DecodeError(f"the record is not a tf.train.Example: {error}") from None


def texts(lists: Any) -> list[str]:
    return [text.decode(errors="replace") for text in lists.bytes_list.value]


def numbers(lists: Any, feature: Feature) -> NDArray[Any]:
    """All that the feature has, flat, in the type that it is declared as."""
    dtype = _stored(feature)
    if feature.encoding == "none":
        wide = np.float32 if dtype.kind == "f" else np.int64
        values = (lists.float_list if dtype.kind == "f" else lists.int64_list).value
        return np.array(values[:], wide).astype(dtype)
    try:
        pieces = lists.bytes_list.value
        pieces = list(map(zlib.decompress, pieces)) if feature.encoding == "zlib" else pieces
        values = np.frombuffer(b"".join(pieces), dtype)
    except (ValueError, zlib.error) as error:
        raise DecodeError(f"its bytes are not {feature.dtype} numbers") from error
    if len(set(map(len, pieces))) > 1:
        raise DecodeError("its size changes from step to step")
    return values


def _stored(feature: Feature) -> np.dtype[Any]:
    try:
        if (dtype := np.dtype(feature.dtype)).kind in "fiub":
            return dtype.newbyteorder("<")
    except TypeError:
        pass
    raise DecodeError(f"its type, {feature.dtype or 'that of a special feature'}, is not read")
