package weir

import (
	"reflect"

	"weir/internal/abi"
)

// An Aggregator is a pointer to an accumulator, A, which folds values of type V into a result of
// type R. Weir groups, windows and stores it. V is the arguments, as for [ExportScalar].
//
// An accumulator starts as the zero A. It is stored as JSON, so all of it must survive that. It is
// decoded and encoded once for a batch of values, not once for each.
//
// Two more methods are optional:
//
//	// Merge adds all that is in an accumulator of later values. Session windows need it.
//	Merge(later *A) error
//	// Retract takes back a value that was added. An input that is a table needs it.
//	Retract(value V) error
type Aggregator[A, V, R any] interface {
	*A
	// Add takes in one value.
	Add(value V) error
	// Result returns the result so far, and leaves the accumulator as it is.
	Result() (R, error)
}

type (
	merger[A any]    interface{ Merge(later *A) error }
	retracter[V any] interface{ Retract(value V) error }
)

// ExportAggregator offers an [Aggregator] to manifests, which call it by name, with _ for -. Call it
// from init, giving only the pointer type:
//
//	weir.ExportAggregator[*WeightedMean]("weighted-mean")
func ExportAggregator[P Aggregator[A, V, R], A, V, R any](name string, options ...Option) {
	if err := checkWhole(reflect.TypeFor[A]()); err != nil {
		refuse("%w", err)
	}
	refuseIfOpaque[V]()
	refuseIfOpaque[R]()
	e := register(abi.Aggregator, name, options)

	// A method of the right name and the wrong type is a mistake, and must not pass for none.
	if _, ok := any(P(nil)).(merger[A]); ok {
		e.Features = append(e.Features, "merge")
	} else if methodFor[A](abi.Merge) != nil {
		refuse("the method Merge must be a func(%v) error", reflect.TypeFor[*A]())
	}
	if _, ok := any(P(nil)).(retracter[V]); ok {
		e.Features = append(e.Features, "retract")
	} else if methodFor[A](abi.Retract) != nil {
		refuse("the method Retract must be a func(%v) error", reflect.TypeFor[V]())
	}
	e.start = func() { bound.fold = folder[A, V, R, P]{argumentDecoder[V]()}.fold }
}

// methodFor returns the user's method that does an operation, or nil.
func methodFor[A any](operation abi.Operation) any {
	// A first: where both have the method, that of *A is a wrapper with no line in the source.
	for _, t := range []reflect.Type{reflect.TypeFor[A](), reflect.TypeFor[*A]()} {
		// Given a name that is not a constant, the linker would keep every method of every type.
		var method reflect.Method
		switch operation {
		case abi.Add:
			method, _ = t.MethodByName("Add")
		case abi.Retract:
			method, _ = t.MethodByName("Retract")
		case abi.Merge:
			method, _ = t.MethodByName("Merge")
		case abi.Finish:
			method, _ = t.MethodByName("Result")
		}
		if method.Func.IsValid() {
			return method.Func.Interface()
		}
	}
	return nil
}
