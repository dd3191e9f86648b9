"""Runs an aggregator: does the host's list of operations.

An accumulator is decoded when an operation first needs it, and encoded at the end if one changed
it, so neither cost grows with the number of values.
"""

from typing import Any

from . import _json, _shapes
from ._checks import needless_result
from ._host import Folded, Operation, Work
from ._packing import pack_strings, unpack_strings
from ._scalar import arguments_decoder

_MISFIT = "the accumulator does not fit the types of its fields"


class AggregatorRunner:
    def __init__(self, kind: Any) -> None:
        if "__dataclass_fields__" not in vars(kind):
            raise TypeError("an aggregator must be a dataclass, so that its fields can be stored")
        blank = kind()
        if not (hasattr(blank, "add") and hasattr(blank, "finish")):
            raise TypeError("an aggregator needs the methods `add` and `finish`")
        _shapes.dump(blank, kind, _MISFIT)
        self.features = [name for name in ("merge", "retract") if hasattr(blank, name)]
        self._kind = kind
        self._arguments = arguments_decoder(blank.add)

    def open(self) -> None:
        pass

    def fold(self, work: Work) -> Folded:
        stored = unpack_strings(work.accumulators.bytes, work.accumulators.lengths)
        values = unpack_strings(work.values.bytes, work.values.lengths)
        decoded: dict[int, Any] = {}
        changed: set[int] = set()
        results = []

        def accumulator(index: int) -> Any:
            if index not in decoded:
                decoded[index] = self._decode(stored[index])
            return decoded[index]

        steps = zip(work.operations, work.targets, work.operands, strict=True)
        for operation, target, operand in steps:
            if operation is Operation.FINISH:
                results.append(_json.encode(accumulator(target).finish()))
                continue
            if operation is Operation.ADD:
                result = accumulator(target).add(*self._arguments(values[operand]))
            elif operation is Operation.RETRACT:
                result = accumulator(target).retract(*self._arguments(values[operand]))
            else:
                result = accumulator(target).merge(accumulator(operand))
                stored[operand] = b""
                del decoded[operand]
                changed.discard(operand)
            if result is not None:
                raise needless_result(result, "an aggregator changes its own fields")
            changed.add(target)

        for index in changed:
            stored[index] = _shapes.dump(decoded[index], self._kind, _MISFIT)
        return Folded(pack_strings(stored), pack_strings(results))

    def _decode(self, data: bytes) -> Any:
        """No bytes are an accumulator that has had no value."""
        return _shapes.parse(data, self._kind, _MISFIT) if data else self._kind()
