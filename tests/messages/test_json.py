"""JSON messages, with and without a schema."""

import json

import numpy as np
import pytest

from hflow.errors import DecodeError, LimitError
from hflow.messages import decoder_for

SCHEMALESS = decoder_for("json", "", "", b"")


def decoder_of(properties, **rest):
    schema = json.dumps({"type": "object", "properties": properties, **rest})
    return decoder_for("json", "Sample", "jsonschema", schema.encode())


def test_any_value_is_a_message():
    assert SCHEMALESS.decode(b'\xef\xbb\xbf{"a": [{"b": 1}]}\0').a[0].b == 1
    assert [SCHEMALESS.decode(each) for each in (b"null", b"[1]", b'"a"')] == [None, [1], "a"]
    assert SCHEMALESS.malformed([b"null", b"", b"{", b'"\xff"', b"NaN"]) == [1, 2, 3]


@pytest.mark.parametrize("depth", [65, 100_000])
def test_deep_nesting_is_refused(depth):
    with pytest.raises(DecodeError):
        SCHEMALESS.decode(b"[" * depth + b"]" * depth)


def test_the_schema_gives_bytes_and_arrays():
    decoder = decoder_of(
        {
            "data": {"type": "string", "contentEncoding": "base64"},
            "q": {"type": "array", "items": {"$ref": "#/$defs/angle"}},
        },
        **{"$defs": {"angle": {"type": ["number", "null"]}}},
    )
    message = decoder.decode(b'{"data": "/9j/4A==", "q": [1, 2.5], "extra": 1}')
    assert (message.data, message.q.dtype, message.extra) == (b"\xff\xd8\xff\xe0", np.float64, 1)
    assert decoder.decode(b'{"data": "_9j_\\n4A", "q": [null]}') == {
        "data": b"\xff\xd8\xff\xe0",
        "q": [None],
    }
    with pytest.raises(DecodeError, match="base64"):
        decoder.decode(b'{"data": "!"}')


@pytest.mark.parametrize("schema", [b"{}", b"", b"not json", b"true", b'{"$ref": "#"}'])
def test_a_schema_that_says_nothing_does_not_stop_the_reading(schema):
    decoder = decoder_for("json", "Sample", "jsonschema", schema)
    assert decoder.table([b'{"x": 1}']).to_pylist() == [{"x": 1}]


def test_a_schema_may_refer_to_itself():
    decoder = decoder_of({"x": {"type": "integer"}, "next": {"$ref": "#"}})
    assert decoder.columns([b'{"next": {"next": {"x": 3}}}'], "next.next.x").values.tolist() == [
        [3]
    ]


def test_nesting_is_limited_across_references_too():
    links = {
        f"p{n}": {"type": "array", "items": {"$ref": f"#/properties/p{n - 1}"}} for n in range(99)
    }
    with pytest.raises(LimitError):
        decoder_of(links)
