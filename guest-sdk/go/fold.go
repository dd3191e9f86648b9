package weir

import (
	"fmt"

	"weir/internal/abi"
)

// folder is an open aggregator. It does the host's list of operations.
type folder[A, V, R any, P Aggregator[A, V, R]] struct {
	arguments func([]byte) (V, error)
}

// slot is one accumulator, for the length of a call. It is decoded when an operation first needs
// it, and encoded at the end if one changed it, so neither cost grows with the number of values.
type slot[A any] struct {
	// stored is empty if it has had no value, which no JSON is.
	stored    []byte
	decoded   *A
	isChanged bool
}

func (s *slot[A]) load() (*A, error) {
	if s.decoded == nil {
		s.decoded = new(A)
		if len(s.stored) > 0 {
			if err := decode(s.stored, s.decoded); err != nil {
				return nil, fmt.Errorf("the stored accumulator is not the JSON expected: %w", err)
			}
		}
	}
	return s.decoded, nil
}

func (f folder[A, V, R, P]) fold(work abi.Work) (accumulators, results abi.Strings, err error) {
	values, slots := work.Values.Split(), make([]slot[A], len(work.Accumulators.Lengths))
	for i, stored := range work.Accumulators.Split() {
		slots[i].stored = stored
	}

	for i, operation := range work.Operations {
		target, operand := &slots[work.Targets[i]], work.Operands[i]
		accumulator, err := target.load()
		if err != nil {
			return accumulators, results, explain(err, nil)
		}
		switch operation {
		case abi.Add, abi.Retract:
			err = f.apply(accumulator, operation, values[operand])
		case abi.Merge:
			err = f.merge(accumulator, &slots[operand])
		case abi.Finish:
			err = f.finish(accumulator, &results)
		}
		if err != nil {
			return accumulators, results, explain(err, methodFor[A](operation))
		}
		target.isChanged = target.isChanged || operation != abi.Finish
	}

	for _, slot := range slots {
		if !slot.isChanged {
			accumulators.Append(slot.stored)
		} else if err := pushJSON(&accumulators, "the accumulator", slot.decoded); err != nil {
			return accumulators, results, explain(err, methodFor[A](abi.Add))
		}
	}
	return accumulators, results, nil
}

func (f folder[A, V, R, P]) apply(accumulator P, operation abi.Operation, encoded []byte) error {
	value, err := f.arguments(encoded)
	if err != nil {
		return err
	}
	if operation == abi.Retract {
		return any(accumulator).(retracter[V]).Retract(value)
	}
	return accumulator.Add(value)
}

// merge leaves from empty.
func (folder[A, V, R, P]) merge(accumulator P, from *slot[A]) error {
	later, err := from.load()
	if err != nil {
		return err
	}
	*from = slot[A]{}
	return any(accumulator).(merger[A]).Merge(later)
}

func (folder[A, V, R, P]) finish(accumulator P, results *abi.Strings) error {
	result, err := accumulator.Result()
	if err != nil {
		return err
	}
	return pushJSON(results, "the result", result)
}
