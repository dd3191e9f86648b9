"""Checks the results in a folder of decimals.rs.

A result may be missing only if it does not fit its type.
"""

import collections
import decimal
import json
import pathlib
import re
import sys
from decimal import Decimal

decimal.setcontext(decimal.Context(prec=500, rounding=decimal.ROUND_HALF_UP))
folder = pathlib.Path(sys.argv[1])


def read(name):
    return [
        json.loads(line, parse_float=Decimal) for line in (folder / name).read_text().splitlines()
    ]


rows = [
    (Decimal(record["value"]["a"]), Decimal(record["value"]["b"])) for record in read("in.jsonl")
]
results = {
    (record["topic"], record["value"]["ID"]): record["value"]["R"] for record in read("out.jsonl")
}
operations = {
    "sum": lambda a, b, _: a + b,
    "difference": lambda a, b, _: a - b,
    "product": lambda a, b, _: a * b,
    "remainder": lambda a, b, _: a % b if b else None,
    "quotient": lambda a, b, scale: (a / b).quantize(Decimal(1).scaleb(-scale)) if b else None,
    "less": lambda a, b, _: a < b,
    "equal": lambda a, b, _: a == b,
    "rounded": lambda a, _b, _: a.quantize(Decimal("0.1")),
    "tens": lambda a, _b, _: a.quantize(Decimal("1e1")),
    "floor": lambda a, _b, _: a.to_integral_value(decimal.ROUND_FLOOR),
    "ceil": lambda a, _b, _: a.to_integral_value(decimal.ROUND_CEILING),
    "cast": lambda a, _b, _: a.quantize(Decimal(1)),
}
for name, operation in operations.items():
    declared = re.search(
        r'^R = "DECIMAL\((\d+), (\d+)\)"', (folder / f"{name}.toml").read_text(), re.MULTILINE
    )
    precision, scale = map(int, declared.groups()) if declared else (1, 0)
    assert sum(topic == name for topic, _ in results) > len(rows) / 20, (
        f"{name} has too few results"
    )
    for index, (a, b) in enumerate(rows):
        expected = operation(a, b, scale)
        if expected is not None and abs(expected) >= 10 ** (precision - scale):
            expected = None
        assert results.get((name, index)) == expected, (
            f"{name} of {a} and {b} is {results.get((name, index))}, not {expected}"
        )

counts = collections.Counter()
for index, (a, _) in enumerate(rows):
    counts[a] += 1
    assert results["grouped", index] == counts[a], f"the group of {a}"
