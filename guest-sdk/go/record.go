package weir

import (
	"slices"
	"unicode/utf8"
)

// A Record is a key, a value, headers and a timestamp. To emit one that keeps the other parts of
// the input, change a field of the input or of a copy.
//
// An input's bytes are the processor's to change or keep, but keeping any holds their whole batch in
// memory.
type Record struct {
	// Key is nil if null. To change it, a step that is followed by one with state needs rekeys = true.
	Key []byte
	// Value is nil if null, which is a tombstone.
	Value []byte
	// Headers are in order, and their names may repeat.
	Headers []Header
	// Timestamp is the event time. It is never negative.
	Timestamp int64
}

// A Header is a name, which need not be UTF-8, and a value, which is nil if null.
type Header struct {
	Name  string
	Value []byte
}

// KeyText returns the key as text, which is empty if the key is null. It fails if that is not UTF-8.
func (r Record) KeyText() (string, error) { return text("key", r.Key) }

// Text returns the value as text, which is empty if the value is null. It fails if that is not UTF-8.
func (r Record) Text() (string, error) { return text("value", r.Value) }

func text(part string, bytes []byte) (string, error) {
	if !utf8.Valid(bytes) {
		return "", Errorf("the %s is not text: %w", part, errNotUTF8)
	}
	return string(bytes), nil
}

// JSON decodes the value into target, which is a pointer. A null value reads as null, so pass a
// pointer to a pointer where tombstones can arrive.
func (r Record) JSON(target any) error {
	value := r.Value
	if value == nil {
		value = []byte("null")
	}
	if err := decode(value, target); err != nil {
		return Errorf("the value is not the JSON expected: %w", err)
	}
	return nil
}

// SetJSON changes the value to the JSON of value.
func (r *Record) SetJSON(value any) error {
	return setJSON(&r.Value, value)
}

// Header returns the value of the last header of this name, or nil if there is none or it is null.
func (r Record) Header(name string) []byte {
	for _, header := range slices.Backward(r.Headers) {
		if header.Name == name {
			return header.Value
		}
	}
	return nil
}

// SetHeader adds a header in place of any of the same name. Copies of the record do not change.
func (r *Record) SetHeader(name string, value []byte) {
	r.DeleteHeader(name)
	r.Headers = slices.Clip(append(r.Headers, Header{name, value}))
}

// DeleteHeader removes every header of this name. Copies of the record do not change.
func (r *Record) DeleteHeader(name string) {
	isNamed := func(header Header) bool { return header.Name == name }
	r.Headers = slices.Clip(slices.DeleteFunc(slices.Clone(r.Headers), isNamed))
}
