"""Keeps each key's balance, and has a fault that only some balances bring out."""

import random
import time

import weir


def divide(balance: int) -> int:
    return 100 // balance


@weir.processor
def share(record: weir.Record, cx: weir.Context) -> None:
    balances = cx.store("balances", int)
    balance = balances.get(record.key or b"", 0) + int(record.text() or "")
    balances.put(record.key or b"", balance)
    print(f"the balance is {balance}")
    part = divide(balance)
    cx.emit(record.with_json({"share": part, "luck": random.random(), "at": time.time()}))
