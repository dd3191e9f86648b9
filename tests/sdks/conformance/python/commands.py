"""A processor that does what each record's words say, and answers in JSON."""

import json
import logging
from collections.abc import Iterable
from dataclasses import dataclass

import weir

log = logging.getLogger(__name__)
log.setLevel(logging.DEBUG)


@dataclass
class Config:
    greeting: str
    limits: list[int]


def listing(entries: Iterable[tuple[bytes, object]]) -> list[tuple[str, object]]:
    return [(key.decode(), value) for key, value in entries]


def ring(timer: weir.Timer, cx: weir.Context[Config]) -> None:
    kind = "event" if timer.kind == "event-time" else "wall"
    if timer.key == b"fail":
        raise ValueError("told to fail: é")
    cx.emit(timer.record.with_json([kind, timer.key.decode(), timer.time]))


@weir.processor(on_timer=ring)
def obey(record: weir.Record, cx: weir.Context[Config]) -> None:
    words = (record.text() or "").split(" ")
    store, raw = cx.store("json"), cx.store("raw", bytes)

    def answer(value: object) -> None:
        cx.emit(record.with_json(value))

    match words:
        case ["put", key, value]:
            store.put(key, json.loads(value))
        case ["get", key]:
            answer([store.get(key)])
        case ["delete", key]:
            store.delete(key)
        case ["range", start, end]:
            answer(listing(store.range(start, end)))
        case ["from", start]:
            answer(listing(store.range(start)))
        case ["prefix", prefix]:
            answer(listing(store.prefix(prefix)))
        case ["fill", count]:
            for number in range(int(count)):
                store.put(f"n/{number}", number)
        case ["sum"]:
            answer(sum(number for _, number in store.prefix("n/")))
        # These take the record's key, which need not be text, as the key or value to store.
        case ["raw-put", key]:
            raw.put(key, record.key or b"")
        case ["raw-put-at", value]:
            raw.put(record.key or b"", value.encode())
        case ["raw-get", key]:
            cx.emit(record.with_value(raw.get(key)))
        case ["raw-scan"]:
            for raw_key, raw_value in raw.range():
                cx.emit(record.with_key(raw_key).with_value(raw_value))
        case ["row", key]:
            answer([cx.table("rows").get(key)])
        case ["rows", prefix]:
            answer(listing(cx.table("rows").prefix(prefix)))
        case ["timer", time]:
            cx.event_timers.set(int(time))
        case ["timer-for", key, time]:
            cx.event_timers.set(int(time), key=key)
        case ["cancel", time]:
            cx.event_timers.cancel(int(time))
        case ["wall-timer", after]:
            cx.processing_timers.set(cx.wall_clock + int(after))
        case ["clock"]:
            answer(cx.clock)
        case ["where"]:
            answer([cx.step, cx.partition])
        case ["config"]:
            answer([cx.config.greeting, cx.config.limits])
        case ["log", word]:
            for level in (logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR):
                log.log(level, "logged %s", word)
        case ["print", word]:
            print("printed", word)
        case ["measure"]:
            weir.count("apples", 3)
            weir.gauge("depth", 1.5)
        case ["flood", count]:
            filler = record.with_value("x" * 1000)
            for _ in range(int(count)):
                cx.emit(filler, to="flood")
        case ["fail"]:
            store.put("spoilt", True)
            answer("spoilt")
            raise ValueError("told to fail: é")
        case ["crash"]:
            answer(words[9])
        case ["no-store"]:
            cx.store("absent", bytes).delete("")
        case ["no-output"]:
            cx.emit(record, to="absent")
        case _:
            raise ValueError("that is no command")
