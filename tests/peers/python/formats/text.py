"""Plain UTF-8, for keys that have no schema."""

from confluent_kafka.serialization import SerializationContext


def encode(value: str, _: SerializationContext) -> bytes:
    return value.encode()


def decode(data: bytes, _: SerializationContext) -> str:
    return data.decode()
