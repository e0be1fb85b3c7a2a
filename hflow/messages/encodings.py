"""Choosing the decoder for a channel."""

from functools import lru_cache

from hflow.errors import DecodeError
from hflow.messages.decoder import Decoder
from hflow.messages.json import JsonDecoder
from hflow.messages.ros.decoder import ros_decoder


@lru_cache(maxsize=256)
def decoder_for(
    message_encoding: str, schema_name: str, schema_encoding: str, schema_data: bytes
) -> Decoder:
    """The decoder for a channel. One that has no schema passes `""`, `""` and `b""`.

    Raises `DecodeError` if the channel cannot be decoded, and its subclass `LimitError` for a
    schema that nests too deeply or a ROS type that contains itself.
    """
    match message_encoding:
        case "cdr" | "ros1":
            return ros_decoder(message_encoding, schema_name, schema_encoding, schema_data)
        case "protobuf":
            from hflow.messages.protobuf import ProtobufDecoder

            return ProtobufDecoder(schema_name, schema_encoding, schema_data)
        case "json":
            return JsonDecoder(schema_data if schema_encoding == "jsonschema" else b"")
    raise DecodeError(
        f"the message encoding {message_encoding!r} is not one of cdr, ros1, protobuf and json"
    )
