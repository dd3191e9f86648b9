package weir

import "weir/internal/abi"

// ExportScalar offers a function to expressions, which call it by name, with _ for -. Call it from init.
//
// The argument and the result are JSON. To take several arguments, make V an array or a slice, or a
// struct with a field for each, in order. Use a pointer for one that can be null.
func ExportScalar[V, R any](name string, function func(V) (R, error), options ...Option) {
	refuseIfOpaque[V]()
	refuseIfOpaque[R]()
	register(abi.Scalar, name, options).start = func() {
		arguments := argumentDecoder[V]()
		bound.call = func(values abi.Strings) (abi.Strings, error) {
			results, err := callAll(function, arguments, values)
			return results, explain(err, function)
		}
	}
}

func callAll[V, R any](
	function func(V) (R, error), arguments func([]byte) (V, error), values abi.Strings,
) (results abi.Strings, err error) {
	for _, encoded := range values.Split() {
		value, err := arguments(encoded)
		if err != nil {
			return results, err
		}
		result, err := function(value)
		if err != nil {
			return results, err
		}
		if err := pushJSON(&results, "the result", result); err != nil {
			return results, err
		}
	}
	return results, nil
}
