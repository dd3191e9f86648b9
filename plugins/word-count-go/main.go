// Counts the words in lines of text.
//
// split makes each word a key, so the host sends all of a word's records to one partition, where
// count keeps its total.
package main

import (
	"strings"
	"unicode"

	"weir"
)

func init() {
	weir.ExportProcessor("split", split)
	weir.ExportProcessor("count", count, weir.Config(&config))
}

// split emits each run of letters, in lower case, as a key.
func split(cx *weir.Context, record weir.Record) error {
	text, err := record.Text()
	if err != nil {
		return err
	}
	record.Value = []byte{}
	for word := range strings.FieldsFuncSeq(text, isSeparator) {
		record.Key = []byte(lowerCase(word))
		cx.Emit(record)
	}
	return nil
}

// lowerCase knows, as strings.ToLower does not, that a sigma at the end of a word has its own form.
func lowerCase(word string) string {
	if rest, ok := strings.CutSuffix(word, "Σ"); ok && rest != "" {
		word = rest + "ς"
	}
	return strings.ToLower(strings.ReplaceAll(word, "İ", "i\u0307"))
}

// isSeparator is false for what Unicode calls alphabetic: letters, and such marks as vowel signs.
func isSeparator(c rune) bool {
	return !unicode.IsLetter(c) && (c <= unicode.MaxLatin1 || !unicode.In(c, unicode.Nl, unicode.Other_Alphabetic))
}

var config = struct {
	// Step is what each word adds to its count.
	Step uint64 `json:"step"`
}{Step: 1}

var counts = weir.JSONStore[uint64]("counts")

// count emits the running count of each key.
func count(cx *weir.Context, record weir.Record) error {
	total, _, err := counts.Get(cx, record.Key)
	if err != nil {
		return err
	}
	total += config.Step
	if err := counts.Put(cx, record.Key, total); err != nil {
		return err
	}
	return cx.EmitJSON(record, total)
}

func main() {}
