"""Between JSON values and the Python values that fastavro takes and gives."""

import base64
import math
from collections.abc import Callable
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

# JSON has no numbers for these. They are spelt as in Protobuf's JSON.
NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


def instant(text: str) -> datetime:
    """Without an offset it is UTC, where fastavro would assume the machine's time zone."""
    parsed = datetime.fromisoformat(text)
    return parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)


FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "date": date.fromisoformat,
    "time-millis": time.fromisoformat,
    "time-micros": time.fromisoformat,
    "timestamp-millis": instant,
    "timestamp-micros": instant,
    "local-timestamp-millis": datetime.fromisoformat,
    "local-timestamp-micros": datetime.fromisoformat,
    "uuid": UUID,
}


def from_json(value: Any, schema: Any, named: dict[str, Any]) -> Any:
    """`schema` and its `named` types are as fastavro parses them. A misfit is a ValueError."""
    if isinstance(schema, list):
        return from_union(value, schema, named)
    if isinstance(schema, str):
        schema = named.get(schema, {"type": schema})
    logical = schema.get("logicalType")
    match schema["type"], value:
        case ("null", None) | ("boolean", bool()):
            return value
        case _, bool():
            pass
        case _, int() | Decimal() if logical == "decimal":
            return Decimal(value)
        case _, str() if logical in FROM_TEXT:
            return FROM_TEXT[logical](value)
        case ("int" | "long", int()) | ("string", str()):
            return value
        case "float" | "double", int() | Decimal() | "NaN" | "Infinity" | "-Infinity":
            return float(value)
        case "enum", str() if value in schema["symbols"]:
            return value
        case "bytes" | "fixed", str() if logical != "decimal":
            return base64.b64decode(value, validate=True)
        case "array", list():
            return [from_json(item, schema["items"], named) for item in value]
        case "map", dict():
            return {key: from_json(item, schema["values"], named) for key, item in value.items()}
        case "record", dict():
            types = {field["name"]: field["type"] for field in schema["fields"]}
            required = {field["name"] for field in schema["fields"] if "default" not in field}
            if required <= value.keys() <= types.keys():
                return {name: from_json(item, types[name], named) for name, item in value.items()}
    raise ValueError(f"{value!r} is no {schema.get('name') or logical or schema['type']}")


def from_union(value: Any, branches: list[Any], named: dict[str, Any]) -> Any:
    misfits = []
    for branch in branches:
        try:
            return from_json(value, branch, named)
        except ValueError as misfit:
            misfits.append(str(misfit))
    raise ValueError("; ".join(misfits))


def to_json(value: Any) -> Any:
    match value:
        case dict():
            return {key: to_json(item) for key, item in value.items()}
        case list():
            return [to_json(item) for item in value]
        case bytes():
            return base64.b64encode(value).decode()
        case datetime() | time():
            digits = "milliseconds" if value.microsecond % 1000 == 0 else "microseconds"
            text = value.isoformat(timespec=digits if value.microsecond else "seconds")
            return text.replace("+00:00", "Z")
        case date() | UUID():
            return str(value)
        case float() if not math.isfinite(value):
            return NOT_FINITE[str(value)]
        case _:
            return value
