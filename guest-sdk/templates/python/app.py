from dataclasses import dataclass

import weir


@dataclass
class Purchase:
    amount: int


@weir.processor
def total(record: weir.Record, cx: weir.Context) -> None:
    """Adds a purchase to its user's total, and emits that."""
    if record.key is None:
        raise ValueError("the purchase has no user")
    totals = cx.store("totals", int)
    spent = totals.get(record.key, 0) + record.json(Purchase).amount
    totals.put(record.key, spent)
    cx.emit(record.with_json({"total": spent}))
