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

// fieldsOf names a field of a struct that JSON leaves out unasked, and says whether it keeps any.
func fieldsOf(t reflect.Type) (hidden string, hasVisible bool) {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct || decodesItself(t) || encodesItself(t) {
		return "", true
	}
	for _, field := range reflect.VisibleFields(t) {
		if field.IsExported() {
			hasVisible = true
		} else if !field.Anonymous && !isSkipped(field) {
			hidden = field.Name
		}
	}
	return hidden, hasVisible
}

// passed holds the types that checkNotOpaque has let through, since it runs for every record.
var passed sync.Map

// checkNotOpaque fails for a struct that has fields, but none that JSON can see.
func checkNotOpaque(t reflect.Type) error {
	if kind := t.Kind(); kind != reflect.Struct && kind != reflect.Pointer {
		return nil
	}
	if _, ok := passed.Load(t); ok {
		return nil
	}
	if hidden, hasVisible := fieldsOf(t); hidden != "" && !hasVisible {
		return fmt.Errorf("JSON sees no field of %v; capitalize their names", t)
	}
	passed.Store(t, true)
	return nil
}

func refuseIfOpaque[T any]() {
	if err := checkNotOpaque(reflect.TypeFor[T]()); err != nil {
		refuse("%w", err)
	}
}
