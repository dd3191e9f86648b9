package weir

import (
	"strings"
	"testing"
)

func TestJSONHasNoNeedlessEscapes(t *testing.T) {
	got, err := appendJSON([]byte("kept"), []string{"<é&>", "\u2028\n\u2029", `\u2028`})
	if want := "kept[\"<é&>\",\"\u2028\\n\u2029\",\"\\\\u2028\"]"; err != nil || string(got) != want {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
}

func TestCountsAreReadAsJSONIs(t *testing.T) {
	for encoded, want := range map[string]int64{"0": 0, "7": 7, "-7": -7, "999999999": 999999999, "9999999999": 9999999999} {
		if got, err := decodeAs[int64]([]byte(encoded)); err != nil || got != want {
			t.Errorf("%s: got %d, %v", encoded, got, err)
		}
	}
	for _, encoded := range []string{"", "07", "+7", "7.5", "null", `"7"`} {
		if got, err := decodeAs[int64]([]byte(encoded)); err == nil {
			t.Errorf("%q: got %d, and no error", encoded, got)
		}
	}
}

func TestAStructOfUnexportedFieldsIsRefused(t *testing.T) {
	if got, err := decodeAs[struct{ total int }]([]byte(`{"total":1}`)); err == nil {
		t.Errorf("got %v, and no error", got)
	}
	if got, err := appendJSON(nil, struct{ total int }{1}); err == nil {
		t.Errorf("got %s, and no error", got)
	}
}

func TestSoIsOneInsideAnotherValue(t *testing.T) {
	type point struct{ x int }
	type tree struct{ Children []*tree }
	for _, value := range []any{[]point{{1}}, map[string]*point{}, struct{ Points [1]point }{}} {
		if got, err := appendJSON(nil, value); err == nil {
			t.Errorf("%T: got %s, and no error", value, got)
		}
	}
	if _, err := appendJSON(nil, tree{}); err != nil {
		t.Error(err)
	}
}

func TestArgumentsFillFieldsInOrder(t *testing.T) {
	type arguments struct {
		Name  *string
		Times int
	}
	read := argumentDecoder[arguments]()
	for _, encoded := range []string{`[null,2]`, `{"times":2}`} {
		if got, err := read([]byte(encoded)); err != nil || got != (arguments{nil, 2}) {
			t.Errorf("%s: got %v, %v", encoded, got, err)
		}
	}
	for encoded, want := range map[string]string{
		`["a"]`:      "there are 1, not 2",
		`["a",1,2]`:  "there are 3, not 2",
		`["a",null]`: "argument 2: null does not fit int",
		`[1,1]`:      "argument 1: json: cannot unmarshal number",
	} {
		if _, err := read([]byte(encoded)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", encoded, err, want)
		}
	}
}
