package weir

import (
	"iter"

	"weir/internal/abi"
)

// Entries to ask for at once: enough to spread the cost of a call, and few enough that a scan that
// is left early wastes little.
const pageEntries = 128

// A Table reads rows of type V from one of the tables that the step lists, and is also the reading
// half of a [Store]. It is only a name until it is used, so it can be a package variable. Each
// method fails if the step does not list that name.
//
// Keys sort as bytes. A scan yields entries in that order, and ends after an error. It reads ahead,
// so it may miss writes that are made while it runs.
type Table[V any] struct {
	// noun is what errors call it.
	noun, name string
	decode     func([]byte) (V, error)
	handle     uint32
	isOpen     bool
}

// An Entry is a key and its value, as a scan finds them.
type Entry[V any] struct {
	Key   []byte
	Value V
}

// JSONTable returns the table of this name, whose rows are the JSON of a V.
func JSONTable[V any](name string) *Table[V] {
	refuseIfOpaque[V]()
	return &Table[V]{noun: "table", name: name, decode: decodeAs[V]}
}

// BytesTable returns the table of this name, with its rows as its topic holds them.
func BytesTable(name string) *Table[[]byte] {
	return &Table[[]byte]{noun: "table", name: name, decode: sameBytes}
}

func sameBytes(stored []byte) ([]byte, error) { return stored, nil }

// Get reads a key. If it is not there, value is the zero V. It fails if the key is nil, or if what
// is there is not a V.
func (t *Table[V]) Get(cx *Context, key []byte) (value V, found bool, err error) {
	if err := t.openFor(key); err != nil {
		return value, false, err
	}
	stored := abi.Get(t.handle, cx.input, key)
	if stored == nil {
		return value, false, nil
	}
	value, err = t.decodeAt(key, stored)
	return value, err == nil, err
}

// Range scans from start, inclusive, to end, exclusive. A nil start or end leaves that side open.
func (t *Table[V]) Range(cx *Context, start, end []byte) iter.Seq2[Entry[V], error] {
	return t.scan(start, func(from []byte) abi.Page {
		return abi.Range(t.handle, cx.input, from, end, pageEntries)
	})
}

// Prefix scans the keys that begin with prefix.
func (t *Table[V]) Prefix(cx *Context, prefix []byte) iter.Seq2[Entry[V], error] {
	return t.scan(prefix, func(from []byte) abi.Page {
		return abi.Prefix(t.handle, cx.input, prefix, from, pageEntries)
	})
}

// scan yields the entries from start on. fetch reads the page that begins at a key.
func (t *Table[V]) scan(start []byte, fetch func(from []byte) abi.Page) iter.Seq2[Entry[V], error] {
	return func(yield func(Entry[V], error) bool) {
		if err := t.open(); err != nil {
			yield(Entry[V]{}, err)
			return
		}
		for page := fetch(start); ; page = fetch(page.Next) {
			for parts := page.Entries.Split(); len(parts) > 0; parts = parts[2:] {
				value, err := t.decodeAt(parts[0], parts[1])
				if !yield(Entry[V]{parts[0], value}, err) || err != nil {
					return
				}
			}
			if page.Next == nil {
				return
			}
		}
	}
}

func (t *Table[V]) decodeAt(key, stored []byte) (V, error) {
	value, err := t.decode(stored)
	if err != nil {
		err = Errorf("%s `%s` does not hold the JSON expected at %q: %w", t.noun, t.name, string(key), err)
	}
	return value, err
}

// openFor refuses a null key, lest every record that lacks a key share the entry of the empty one.
func (t *Table[V]) openFor(key []byte) error {
	if key == nil {
		return Errorf("the key is null, and %s `%s` needs one", t.noun, t.name)
	}
	return t.open()
}

func (t *Table[V]) open() (err error) {
	if !t.isOpen {
		if t.handle, err = abi.OpenStore(validText(t.name)); err != nil {
			return Errorf("%w", err)
		}
		t.isOpen = true
	}
	return nil
}
