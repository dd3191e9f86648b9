"""Reading records, and deriving others from them."""

import weir


def in_hex(data: bytes | None) -> str | None:
    return None if data is None else data.hex()


@weir.processor
def describe(record: weir.Record, cx: weir.Context) -> None:
    """Emits all that it sees of a record, in hex, and sends the record itself to `echo`."""
    description = {
        "key": in_hex(record.key),
        "value": in_hex(record.value),
        "headers": [(name.hex(), in_hex(value)) for name, value in record.headers],
        "timestamp": record.timestamp,
        "source": record.source,
    }
    cx.emit(record.with_key(None).with_headers([]).with_json(description))
    cx.emit(record, to="echo")


@weir.processor
def reshape(record: weir.Record, cx: weir.Context) -> None:
    """Emits a record changed in each way. Fails, after all but the last, if it is not text."""
    cx.emit(record.with_key(None))
    cx.emit(record.with_key(""))
    cx.emit(record.with_key("ключ"))
    cx.emit(record.with_value(None))
    cx.emit(record.with_value(""))
    cx.emit(record.with_value(b"\xff\x00"))
    cx.emit(record.with_timestamp(record.timestamp + 1))
    cx.emit(record.with_header("a", "set"))
    cx.emit(record.with_headers([*record.headers, ("a", None)]))
    cx.emit(record.without_header("a"))
    header = record.header("a")
    cx.emit(record.with_value("none" if header is None else header))
    cx.emit(record.with_json([record.key_text(), record.text()]))
