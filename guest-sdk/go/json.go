package weir

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"unicode/utf8"

	"weir/internal/abi"
)

var errNotUTF8 = errors.New("it is not valid UTF-8")

// decode is json.Unmarshal, but fails where that would replace bad bytes, ignore a null, or find no
// field to fill.
func decode(encoded []byte, target any) error {
	if !utf8.Valid(encoded) {
		return errNotUTF8
	}
	if err := json.Unmarshal(encoded, target); err != nil {
		return err
	}
	t := reflect.TypeOf(target).Elem()
	if string(bytes.TrimSpace(encoded)) == "null" && !takesNull(t) {
		return fmt.Errorf("null does not fit %v; use a pointer where it can be null", t)
	}
	return checkNotOpaque(t)
}

// decodeAs is decode with a short cut for counts, which are most of what is stored.
func decodeAs[V any](encoded []byte) (V, error) {
	if count, ok := parseCount(encoded); ok {
		var value V
		switch target := any(&value).(type) {
		case *int:
			*target = int(count)
			return value, nil
		case *int64:
			*target = int64(count)
			return value, nil
		case *uint64:
			*target = uint64(count)
			return value, nil
		}
	}
	// A variable apart, since this one escapes to the heap.
	var value V
	err := decode(encoded, &value)
	return value, err
}

// parseCount reads a positive JSON integer that is short enough to fit any int.
func parseCount(encoded []byte) (count int32, ok bool) {
	if len(encoded) == 0 || len(encoded) > 9 || encoded[0] == '0' {
		return 0, false
	}
	for _, digit := range encoded {
		if digit < '0' || digit > '9' {
			return 0, false
		}
		count = count*10 + int32(digit-'0')
	}
	return count, true
}

// appendJSON appends compact JSON with no needless escapes, as the other SDKs write it.
func appendJSON(to []byte, value any) ([]byte, error) {
	switch number := value.(type) {
	case int:
		return strconv.AppendInt(to, int64(number), 10), nil
	case int64:
		return strconv.AppendInt(to, number, 10), nil
	case uint64:
		return strconv.AppendUint(to, number, 10), nil
	}
	buffer := bytes.NewBuffer(to)
	encoder := json.NewEncoder(buffer)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return to, err
	}
	all := bytes.TrimSuffix(buffer.Bytes(), []byte("\n"))
	encoded := all[len(to):]
	if bytes.Contains(encoded, []byte("{}")) {
		if err := checkNotOpaque(reflect.TypeOf(value)); err != nil {
			return to, err
		}
	}
	return all[:len(to)+len(unescapeSeparators(encoded))], nil
}

// unescapeSeparators undoes, in place, the escaping of U+2028 and U+2029, which no option of
// encoding/json turns off.
func unescapeSeparators(encoded []byte) []byte {
	if bytes.IndexByte(encoded, '\\') < 0 {
		return encoded
	}
	plain := encoded[:0]
	for rest := encoded; len(rest) > 0; {
		switch {
		case rest[0] != '\\':
			plain, rest = append(plain, rest[0]), rest[1:]
		case bytes.HasPrefix(rest, []byte(`\u2028`)):
			plain, rest = append(plain, "\u2028"...), rest[6:]
		case bytes.HasPrefix(rest, []byte(`\u2029`)):
			plain, rest = append(plain, "\u2029"...), rest[6:]
		default:
			plain, rest = append(plain, rest[:2]...), rest[2:]
		}
	}
	return plain
}

// setJSON points field at new bytes, so that whatever shares the old ones does not change.
func setJSON(field *[]byte, value any) error {
	encoded, err := appendJSON(nil, value)
	if err != nil {
		return errNotJSON("the value", err)
	}
	*field = encoded
	return nil
}

// pushJSON adds the JSON of value to list. what is its name in an error.
func pushJSON(list *abi.Strings, what string, value any) error {
	all, err := appendJSON(list.Bytes, value)
	if err != nil {
		return errNotJSON(what, err)
	}
	list.Bytes, list.Lengths = all, append(list.Lengths, uint32(len(all)-len(list.Bytes)))
	return nil
}

func errNotJSON(what string, cause error) error {
	return Errorf("%s cannot be written as JSON: %w", what, cause)
}
