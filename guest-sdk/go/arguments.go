package weir

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
)

// argumentDecoder returns the function that reads what an expression passed: the JSON of its one
// argument, or an array of several.
func argumentDecoder[V any]() func([]byte) (V, error) {
	parts, hasParts := partsOf(reflect.TypeFor[V]())
	return func(encoded []byte) (value V, err error) {
		if hasParts && bytes.HasPrefix(encoded, []byte("[")) {
			value, err = decodeInOrder[V](encoded, parts)
		} else {
			value, err = decodeAs[V](encoded)
		}
		if err != nil {
			err = fmt.Errorf("the arguments are not those expected: %w", err)
		}
		return value, err
	}
}

// partsOf lists the indexes of the elements or fields that take one argument each. Left to itself,
// encoding/json would refuse a struct, and would pad or cut the arguments to fit an array.
func partsOf(t reflect.Type) (indexes []int, ok bool) {
	switch {
	case decodesItself(t):
		return nil, false
	case t.Kind() == reflect.Array:
		for i := range t.Len() {
			indexes = append(indexes, i)
		}
	case t.Kind() == reflect.Struct:
		for i := range t.NumField() {
			if field := t.Field(i); field.IsExported() && !isSkipped(field) {
				indexes = append(indexes, i)
			}
		}
	default:
		return nil, false
	}
	return indexes, true
}

func decodeInOrder[V any](encoded []byte, parts []int) (value V, err error) {
	arguments := make([]json.RawMessage, 0, len(parts))
	if err := decode(encoded, &arguments); err != nil {
		return value, err
	}
	if len(arguments) != len(parts) {
		return value, fmt.Errorf("there are %d, not %d", len(arguments), len(parts))
	}
	whole := reflect.ValueOf(&value).Elem()
	for i, index := range parts {
		var part reflect.Value
		if whole.Kind() == reflect.Array {
			part = whole.Index(index)
		} else {
			part = whole.Field(index)
		}
		if err := decode(arguments[i], part.Addr().Interface()); err != nil {
			return value, fmt.Errorf("argument %d: %w", i+1, err)
		}
	}
	return value, nil
}
