"""Writes and reads topics with Confluent's own Avro and Protobuf serializers.

Records are JSON lines, {"key":…,"value":…}, on stdin for `produce` and on stdout for `consume`.
"""

import argparse
import sys
import time
import uuid
from pathlib import Path
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Message, Producer
from confluent_kafka import TopicPartition as Partition
from confluent_kafka.schema_registry import (
    SchemaRegistryClient,
    record_subject_name_strategy,
    topic_record_subject_name_strategy,
    topic_subject_name_strategy,
)
from confluent_kafka.serialization import MessageField, SerializationContext

from .formats import avro, exact_json, protobuf, text
from .formats.codec import Decoder, Encoder
from .formats.descriptor_client import DescriptorClient

SUBJECT_NAMING = {
    "topic": topic_subject_name_strategy,
    "record": record_subject_name_strategy,
    "topic-record": topic_record_subject_name_strategy,
}


def encoder(args: argparse.Namespace, schema: Path, message: str | None) -> Encoder:
    registry = SchemaRegistryClient({"url": args.registry})
    settings = {"subject.name.strategy": SUBJECT_NAMING[args.subject_naming]}
    if args.format == "protobuf":
        return protobuf.encoder(registry, schema, message, settings)
    return avro.encoder(registry, schema, dict(args.reference), settings)


def decoder(args: argparse.Namespace, schema: Path | None, message: str | None) -> Decoder:
    client = {"url": args.registry}
    # The default asks the registry for the topic's associations, which only Confluent's has.
    settings = {"subject.name.strategy": topic_subject_name_strategy}
    if args.format == "protobuf":
        return protobuf.decoder(DescriptorClient(client), schema, message, settings)
    return avro.decoder(SchemaRegistryClient(client), schema, dict(args.reference), settings)


def produce(args: argparse.Namespace) -> None:
    encode_key = encoder(args, args.key_schema, None) if args.key_schema else text.encode
    encode_value = encoder(args, args.schema, args.message)
    # Keys go to the partitions that a Java producer would choose.
    producer = Producer(
        {
            "bootstrap.servers": args.brokers,
            "enable.idempotence": True,
            "partitioner": "murmur2_random",
        }
    )

    def check(error: KafkaError | None, _: Message) -> None:
        if error:
            sys.exit(f"error: cannot write to {args.topic}: {error.str()}")

    for line in filter(str.strip, sys.stdin):
        record = exact_json.loads(line)
        key, value = record.get("key"), record["value"]
        if key is not None:
            key = encode_key(key, SerializationContext(args.topic, MessageField.KEY))
        if value is not None:
            value = encode_value(value, SerializationContext(args.topic, MessageField.VALUE))
        producer.produce(args.topic, key=key, value=value, on_delivery=check)
        producer.poll(0)
    if unsent := producer.flush(args.timeout):
        sys.exit(f"error: {unsent} records were not written to {args.topic} in {args.timeout} s")


def consume(args: argparse.Namespace) -> None:
    decode_key = decoder(args, args.key_schema, None) if args.key_schema else text.decode
    decode_value = decoder(args, args.schema, args.message)
    deadline = time.monotonic() + args.timeout
    consumer = Consumer(
        {
            "bootstrap.servers": args.brokers,
            "group.id": f"serializers-{uuid.uuid4()}",
            "enable.auto.commit": False,
            "isolation.level": "read_committed",
        }
    )
    count = 0
    try:
        while count < args.count:
            if time.monotonic() > deadline:
                sys.exit(f"error: {args.topic} gave {count} of {args.count} in {args.timeout} s")
            # The topic may not have been made yet.
            if not consumer.assignment():
                topic = consumer.list_topics(args.topic, args.timeout).topics[args.topic]
                consumer.assign(
                    [Partition(args.topic, n, OFFSET_BEGINNING) for n in topic.partitions]
                )
            if (record := consumer.poll(0.2)) is None:
                continue
            if error := record.error():
                sys.exit(f"error: cannot read {args.topic}: {error.str()}")
            key: Any = record.key()
            value: Any = record.value()
            if key is not None:
                key = decode_key(key, SerializationContext(args.topic, MessageField.KEY))
            if value is not None:
                value = decode_value(value, SerializationContext(args.topic, MessageField.VALUE))
            print(exact_json.dumps({"key": key, "value": value}), flush=True)
            count += 1
    finally:
        consumer.close()


def reference(argument: str) -> tuple[str, Path]:
    name, file = argument.split("=", 1)
    return name, Path(file)


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/python-peer serializers", description=__doc__)
    commands = parser.add_subparsers(required=True)
    for run in produce, consume:
        command = commands.add_parser(run.__name__)
        command.set_defaults(run=run)
        add = command.add_argument
        add("--brokers", required=True)
        add("--registry", required=True, metavar="URL")
        add("--topic", required=True)
        add("--format", required=True, choices=["avro", "protobuf"])
        add("--schema", required=run is produce, type=Path, metavar="FILE")
        add("--message", metavar="NAME", help="of the value; by default its file's first")
        add("--key-schema", type=Path, metavar="FILE", help="without it, keys are UTF-8 text")
        add(
            "--reference",
            action="append",
            default=[],
            type=reference,
            metavar="NAME=FILE",
            help="an Avro type that the schemas use, by its full name, which is its subject too",
        )
        add("--timeout", type=float, default=120, metavar="SECONDS")
        if run is produce:
            add("--subject-naming", choices=SUBJECT_NAMING, default="topic")
        else:
            add("--count", required=True, type=int)
    return parser.parse_args()


if __name__ == "__main__":
    args = arguments()
    args.run(args)
