"""What each format gives: functions between JSON values and a record's bytes, neither null."""

from collections.abc import Callable
from typing import Any

from confluent_kafka.serialization import SerializationContext

Encoder = Callable[[Any, SerializationContext], bytes | None]
Decoder = Callable[[bytes, SerializationContext], Any]
Settings = dict[str, Any]
