package weir

import "weir/internal/abi"

// A Store is one of the key-value stores that the step lists, with values of type V. It belongs to
// one step and one partition, and commits with their output. It is declared and read as a [Table] is.
type Store[V any] struct {
	Table[V]
	// encode's result may be in the context's scratch buffer.
	encode func(*Context, V) ([]byte, error)
}

// JSONStore returns the store of this name. It keeps values as JSON, so that a processor in any
// language can read them.
func JSONStore[V any](name string) *Store[V] {
	refuseIfOpaque[V]()
	return &Store[V]{Table[V]{noun: "store", name: name, decode: decodeAs[V]}, storedJSON[V]}
}

// BytesStore returns the store of this name, with values as plain bytes. They may be empty, but not nil.
func BytesStore(name string) *Store[[]byte] {
	return &Store[[]byte]{Table[[]byte]{noun: "store", name: name, decode: sameBytes}, storedBytes}
}

// Put writes a key. It fails if the key is nil.
func (s *Store[V]) Put(cx *Context, key []byte, value V) error {
	if err := s.openFor(key); err != nil {
		return err
	}
	stored, err := s.encode(cx, value)
	if err == nil {
		abi.Put(s.handle, cx.input, key, stored)
	}
	return err
}

// Delete removes a key, if it is there. It fails if the key is nil.
func (s *Store[V]) Delete(cx *Context, key []byte) error {
	err := s.openFor(key)
	if err == nil {
		abi.Delete(s.handle, cx.input, key)
	}
	return err
}

func storedJSON[V any](cx *Context, value V) (_ []byte, err error) {
	if cx.scratch, err = appendJSON(cx.scratch[:0], value); err != nil {
		return nil, errNotJSON("the value", err)
	}
	return cx.scratch, nil
}

func storedBytes(_ *Context, value []byte) ([]byte, error) {
	if value == nil {
		return nil, errNullValue()
	}
	return value, nil
}

func errNullValue() error {
	return Errorf("a store cannot hold a null value; use Delete, or an empty slice")
}
