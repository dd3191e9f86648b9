"""A registry client that gives every Protobuf schema as a descriptor in base64.

The deserializer reads no other form, and asks for it with `format=serialized`. Apicurio fails on
that, so this fetches a schema as it was registered, and compiles it if that was as text.
"""

from base64 import b64decode, b64encode
from typing import Any, Literal

from attrs import evolve
from confluent_kafka.schema_registry import RegisteredSchema, Schema, SchemaRegistryClient
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from .protoc import compile_text


class DescriptorClient(SchemaRegistryClient):
    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__(settings)
        self.descriptors: dict[Schema, FileDescriptorProto] = {}

    def get_schema(
        self, schema_id: int, subject_name: str | None = None, *_: Any, **__: Any
    ) -> Schema:
        return self.serialized(super().get_schema(schema_id, subject_name))

    def get_version(
        self, subject_name: str, version: int | Literal["latest"] = "latest", *_: Any, **__: Any
    ) -> RegisteredSchema:
        registered = super().get_version(subject_name, version)
        return evolve(registered, schema=self.serialized(registered.schema))

    def serialized(self, schema: Schema) -> Schema:
        text = schema.schema_str or ""
        # Every statement of a .proto file has one of these, and base64 has neither.
        if ";" not in text and "{" not in text:
            return schema
        if schema not in self.descriptors:
            self.descriptors[schema] = compile_text(text, self.imports(schema).values())
        descriptor = self.descriptors[schema].SerializeToString()
        return evolve(schema, schema_str=b64encode(descriptor).decode())

    def imports(self, schema: Schema) -> dict[str, FileDescriptorProto]:
        files: dict[str, FileDescriptorProto] = {}
        for reference in schema.references or []:
            assert reference.name and reference.subject and reference.version
            imported = self.get_version(reference.subject, reference.version).schema
            file = FileDescriptorProto.FromString(b64decode(imported.schema_str or ""))
            file.name = reference.name
            files |= self.imports(imported) | {file.name: file}
        return files
