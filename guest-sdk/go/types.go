package weir

import (
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"sync"
)

// What encoding/json makes of a type. It passes over unexported fields in silence, which would lose
// state, so the types that users give are checked.

func decodesItself(t reflect.Type) bool {
	return hasMethods[json.Unmarshaler](t) || hasMethods[encoding.TextUnmarshaler](t)
}

func encodesItself(t reflect.Type) bool {
	return hasMethods[json.Marshaler](t) || hasMethods[encoding.TextMarshaler](t)
}

func hasMethods[I any](t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[I]())
}

func takesNull(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Pointer, reflect.Interface, reflect.Map, reflect.Slice:
		return true
	}
	return hasMethods[json.Unmarshaler](t)
}

func isSkipped(field reflect.StructField) bool { return field.Tag.Get("json") == "-" }

// eachStruct calls check for every struct that JSON reaches through a type, until one fails.
func eachStruct(t reflect.Type, seen map[reflect.Type]bool, check func(reflect.Type) error) error {
	if seen[t] || decodesItself(t) || encodesItself(t) {
		return nil
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return eachStruct(t.Elem(), seen, check)
	case reflect.Struct:
		for _, field := range reflect.VisibleFields(t) {
			if field.IsExported() && !field.Anonymous && !isSkipped(field) {
				if err := eachStruct(field.Type, seen, check); err != nil {
					return err
				}
			}
		}
		return check(t)
	}
	return nil
}

// fieldsOf names a field of a struct that JSON leaves out unasked, and says whether it keeps any.
func fieldsOf(t reflect.Type) (hidden string, hasVisible bool) {
	for _, field := range reflect.VisibleFields(t) {
		if field.IsExported() {
			hasVisible = true
		} else if !field.Anonymous && !isSkipped(field) {
			hidden = field.Name
		}
	}
	return hidden, hasVisible
}

// checkWhole fails for a type of which JSON would lose any field.
func checkWhole(t reflect.Type) error {
	return eachStruct(t, map[reflect.Type]bool{}, func(t reflect.Type) error {
		if hidden, _ := fieldsOf(t); hidden != "" {
			return fmt.Errorf("%v is stored as JSON, which would lose its field %s; capitalize that", t, hidden)
		}
		return nil
	})
}

// passed holds the types that checkNotOpaque has let through, since it runs for every record.
var passed sync.Map

// checkNotOpaque fails if a type holds a struct that has fields, but none that JSON can see.
func checkNotOpaque(t reflect.Type) error {
	if _, ok := passed.Load(t); ok {
		return nil
	}
	err := eachStruct(t, map[reflect.Type]bool{}, func(t reflect.Type) error {
		if hidden, hasVisible := fieldsOf(t); hidden != "" && !hasVisible {
			return fmt.Errorf("JSON sees no field of %v; capitalize their names", t)
		}
		return nil
	})
	if err == nil {
		passed.Store(t, true)
	}
	return err
}

func refuseIfOpaque[T any]() {
	if err := checkNotOpaque(reflect.TypeFor[T]()); err != nil {
		refuse("%w", err)
	}
}
