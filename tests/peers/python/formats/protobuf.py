"""Confluent's Protobuf serializer and deserializer."""

import io
from functools import cache
from pathlib import Path
from typing import Any

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.schema_registry.serde import SchemaId
from confluent_kafka.serialization import SerializationContext
from google.protobuf import json_format
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message_factory import GetMessageClass

from . import exact_json
from .codec import Decoder, Encoder, Settings
from .descriptor_client import DescriptorClient
from .protoc import compile_file


def encoder(
    registry: SchemaRegistryClient, file: Path, name: str | None, settings: Settings
) -> Encoder:
    message = compile_message(file, name)
    serialize = ProtobufSerializer(message, registry, settings)
    pool = message.DESCRIPTOR.file.pool

    def encode(value: Any, context: SerializationContext) -> Any:
        parsed = json_format.Parse(exact_json.dumps(value), message(), descriptor_pool=pool)
        return serialize(parsed, context)

    return encode


def decoder(
    registry: DescriptorClient, file: Path | None, name: str | None, settings: Settings
) -> Decoder:
    reader = compile_message(file, name) if file else None

    @cache
    def deserializer(message: Any) -> Any:
        return ProtobufDeserializer(message, settings, registry)

    def decode(data: bytes, context: SerializationContext) -> Any:
        message = reader or written_message(deserializer(Empty), data)
        return json_format.MessageToDict(
            deserializer(message)(data, context),
            always_print_fields_with_no_presence=True,
            preserving_proto_field_name=True,
            descriptor_pool=message.DESCRIPTOR.file.pool,
        )

    return decode


def compile_message(file: Path, name: str | None) -> Any:
    """The class of the message so named, with or without its package, or of the file's first."""
    files = compile_file(file)
    pool = DescriptorPool()
    for descriptor in files:
        pool.Add(descriptor)
    prefix = f"{files[-1].package}." if files[-1].package else ""
    name = name or files[-1].message_type[0].name
    return GetMessageClass(pool.FindMessageTypeByName(prefix + name.removeprefix(prefix)))


def written_message(deserializer: Any, data: bytes) -> Any:
    """The class of the writer's message. The deserializer finds it, but only in private."""
    schema_id = SchemaId("PROTOBUF")
    schema_id.from_bytes(io.BytesIO(data))
    schema = deserializer._get_writer_schema(schema_id, None, fmt="serialized")
    file, pool = deserializer._get_parsed_schema(schema)
    indexes = schema_id.message_indexes
    return GetMessageClass(
        deserializer._get_message_desc(pool, pool.FindFileByName(file.name), indexes)
    )
