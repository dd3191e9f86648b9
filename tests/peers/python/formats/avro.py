"""Confluent's Avro serializer and deserializer."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import fastavro
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer

from .avro_values import from_json, to_json
from .codec import Decoder, Encoder, Settings

References = dict[str, Path]


def encoder(
    registry: SchemaRegistryClient, file: Path, references: References, settings: Settings
) -> Encoder:
    serialize = AvroSerializer(registry, load(registry, file, references), conf=settings)
    named: dict[str, Any] = {}
    schema = parse(file, references, named)
    return lambda value, context: serialize(from_json(value, schema, named), context)


def decoder(
    registry: SchemaRegistryClient, file: Path | None, references: References, settings: Settings
) -> Decoder:
    reader = load(registry, file, references) if file else None
    deserialize = AvroDeserializer(registry, reader, conf=settings)
    return lambda data, context: to_json(deserialize(data, context))


def load(registry: SchemaRegistryClient, file: Path, references: References) -> Schema:
    """Registers the references that the file uses, which the serializer leaves to its caller."""
    links = []
    for name in used(file, references):
        schema = load(registry, references[name], references)
        registry.register_schema(name, schema)
        links.append(SchemaReference(name, name, registry.lookup_schema(name, schema).version))
    text = file.read_text().strip()
    # The serializer fails on a bare name, such as "string", and itself wraps one like this.
    return Schema(f'{{"type":{text}}}' if text.startswith('"') else text, "AVRO", links)


def parse(file: Path, references: References, named: dict[str, Any]) -> Any:
    for name in used(file, references):
        if name not in named:
            parse(references[name], references, named)
    return fastavro.parse_schema(json.loads(file.read_text()), named)


def used(file: Path, references: References) -> list[str]:
    mentioned = set(type_names(json.loads(file.read_text()), ""))
    return [name for name in references if name in mentioned and references[name] != file]


def type_names(schema: Any, namespace: str) -> Iterator[str]:
    match schema:
        case str():
            yield f"{namespace}.{schema}" if namespace and "." not in schema else schema
        case list():
            for branch in schema:
                yield from type_names(branch, namespace)
        case {"fields": fields, "name": name}:
            namespace = name.rpartition(".")[0] or schema.get("namespace", namespace)
            yield from type_names([field["type"] for field in fields], namespace)
        case {"items": inner} | {"values": inner} | {"type": inner}:
            yield from type_names(inner, namespace)
