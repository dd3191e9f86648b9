package main

import (
	"encoding/hex"

	"weir"
)

type description struct {
	Key       *string      `json:"key"`
	Value     *string      `json:"value"`
	Headers   [][2]*string `json:"headers"`
	Timestamp int64        `json:"timestamp"`
	Source    string       `json:"source"`
}

// unlessNull returns text, or nil if the bytes that it stands for are null.
func unlessNull(bytes []byte, text string) *string {
	if bytes == nil {
		return nil
	}
	return &text
}

func inHex(bytes []byte) *string { return unlessNull(bytes, hex.EncodeToString(bytes)) }

// describe emits all that it sees of a record, in hex, and sends the record itself to echo.
func describe(cx *weir.Context, record weir.Record) error {
	seen := description{inHex(record.Key), inHex(record.Value), [][2]*string{}, record.Timestamp, cx.Source()}
	for _, header := range record.Headers {
		seen.Headers = append(seen.Headers, [2]*string{inHex([]byte(header.Name)), inHex(header.Value)})
	}
	if err := cx.EmitJSON(weir.Record{Timestamp: record.Timestamp}, seen); err != nil {
		return err
	}
	return cx.EmitTo("echo", record)
}

var changes = []func(*weir.Record){
	func(r *weir.Record) { r.Key = nil },
	func(r *weir.Record) { r.Key = []byte{} },
	func(r *weir.Record) { r.Key = []byte("ключ") },
	func(r *weir.Record) { r.Value = nil },
	func(r *weir.Record) { r.Value = []byte{} },
	func(r *weir.Record) { r.Value = []byte{0xff, 0} },
	func(r *weir.Record) { r.Timestamp++ },
	func(r *weir.Record) { r.SetHeader("a", []byte("set")) },
	func(r *weir.Record) { r.Headers = append(r.Headers, weir.Header{Name: "a"}) },
	func(r *weir.Record) { r.DeleteHeader("a") },
	func(r *weir.Record) {
		if r.Value = r.Header("a"); r.Value == nil {
			r.Value = []byte("none")
		}
	},
}

// reshape emits a record changed in each way. It fails, after all but the last, if its value is not text.
func reshape(cx *weir.Context, record weir.Record) error {
	for _, change := range changes {
		changed := record
		change(&changed)
		cx.Emit(changed)
	}
	key, err := record.KeyText()
	if err != nil {
		return err
	}
	value, err := record.Text()
	if err != nil {
		return err
	}
	if err := record.SetJSON([]*string{unlessNull(record.Key, key), unlessNull(record.Value, value)}); err != nil {
		return err
	}
	cx.Emit(record)
	return nil
}
