"""Messages as the stock decoders of MCAP read them."""

import base64
import json

from mcap_protobuf.decoder import DecoderFactory as ProtobufFactory
from mcap_ros2.decoder import DecoderFactory as Ros2Factory
from messages.samples import plain


def stock_values(encoding, schema, payloads):
    """What the stock decoder makes of a channel, or None if it cannot read it."""
    if encoding == "json":
        messages = [json.loads(payload) for payload in payloads]
        if schema.name == "foxglove.CompressedImage":
            messages = [each | {"data": base64.b64decode(each["data"])} for each in messages]
        return plain(messages)
    try:
        decode = (Ros2Factory() if encoding == "cdr" else ProtobufFactory()).decoder_for(
            encoding, schema
        )
        messages = [decode(payload) for payload in payloads]
    except Exception:
        return None
    return plain(messages)
