package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"strings"

	"weir"
)

var (
	store  = weir.JSONStore[any]("json")
	raw    = weir.BytesStore("raw")
	absent = weir.BytesStore("absent")
	rows   = weir.JSONTable[any]("rows")
)

// obey does what each record's words say, and answers in JSON.
func obey(cx *weir.Context, record weir.Record) error {
	text, err := record.Text()
	if err != nil {
		return err
	}
	words := strings.Split(text, " ")
	word := func(i int) []byte { return []byte(words[i]) }
	number := func(i int) int64 { return must(strconv.ParseInt(words[i], 10, 64)) }

	switch words[0] {
	case "put":
		var value any
		if err := json.Unmarshal(word(2), &value); err != nil {
			return err
		}
		return store.Put(cx, word(1), value)
	case "get":
		return answerWithValue(cx, record, &store.Table, word(1))
	case "delete":
		return store.Delete(cx, word(1))
	case "range":
		return answerWithListing(cx, record, store.Range(cx, word(1), word(2)))
	case "from":
		return answerWithListing(cx, record, store.Range(cx, word(1), nil))
	case "prefix":
		return answerWithListing(cx, record, store.Prefix(cx, word(1)))
	case "fill":
		for n := range number(1) {
			if err := store.Put(cx, fmt.Appendf(nil, "n/%d", n), n); err != nil {
				return err
			}
		}
	case "sum":
		var sum int64
		for entry, err := range store.Prefix(cx, []byte("n/")) {
			if err != nil {
				return err
			}
			sum += int64(entry.Value.(float64))
		}
		return cx.EmitJSON(record, sum)

	// These take the record's key, which need not be text, as the key or value to store.
	case "raw-put":
		return raw.Put(cx, word(1), keyOf(record))
	case "raw-put-at":
		return raw.Put(cx, keyOf(record), word(1))
	case "raw-get":
		if record.Value, _, err = raw.Get(cx, word(1)); err != nil {
			return err
		}
		cx.Emit(record)
	case "raw-scan":
		for entry, err := range raw.Range(cx, nil, nil) {
			if err != nil {
				return err
			}
			record.Key, record.Value = entry.Key, entry.Value
			cx.Emit(record)
		}

	case "row":
		return answerWithValue(cx, record, rows, word(1))
	case "rows":
		return answerWithListing(cx, record, rows.Prefix(cx, word(1)))

	case "timer":
		cx.SetTimer(weir.EventTime, record.Key, number(1))
	case "timer-for":
		cx.SetTimer(weir.EventTime, word(1), number(2))
	case "cancel":
		cx.CancelTimer(weir.EventTime, record.Key, number(1))
	case "wall-timer":
		cx.SetTimer(weir.ProcessingTime, record.Key, cx.WallClock()+number(1))

	case "clock":
		return cx.EmitJSON(record, cx.Clock())
	case "where":
		return cx.EmitJSON(record, []any{cx.Step(), cx.Partition()})
	case "config":
		return cx.EmitJSON(record, []any{config.Greeting, config.Limits})
	case "log":
		for _, level := range []weir.Level{weir.Debug, weir.Info, weir.Warn, weir.Error} {
			weir.Logf(level, "logged %s", words[1])
		}
	case "print":
		fmt.Println("printed", words[1])
	case "measure":
		weir.Count("apples", 3)
		weir.Gauge("depth", 1.5)

	case "flood":
		record.Value = bytes.Repeat([]byte("x"), 1000)
		for range number(1) {
			if err := cx.EmitTo("flood", record); err != nil {
				return err
			}
		}
	case "fail":
		if err := errors.Join(store.Put(cx, []byte("spoilt"), true), cx.EmitJSON(record, "spoilt")); err != nil {
			return err
		}
		return weir.Errorf("told to fail: é")
	// A mistake that nobody checks for.
	case "crash":
		return cx.EmitJSON(record, words[9])
	case "no-store":
		return absent.Delete(cx, []byte{})
	case "no-output":
		return cx.EmitTo("absent", record)
	default:
		return weir.Errorf("that is no command")
	}
	return nil
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func answerWithValue(cx *weir.Context, record weir.Record, table *weir.Table[any], key []byte) error {
	value, _, err := table.Get(cx, key)
	if err != nil {
		return err
	}
	return cx.EmitJSON(record, []any{value})
}

func answerWithListing(cx *weir.Context, record weir.Record, scan iter.Seq2[weir.Entry[any], error]) error {
	listing := [][2]any{}
	for entry, err := range scan {
		if err != nil {
			return err
		}
		listing = append(listing, [2]any{string(entry.Key), entry.Value})
	}
	return cx.EmitJSON(record, listing)
}

func ring(cx *weir.Context, timer weir.Timer) error {
	kind := "wall"
	if timer.Kind == weir.EventTime {
		kind = "event"
	}
	key, err := timer.Record().KeyText()
	if err != nil {
		return err
	}
	if key == "fail" {
		return weir.Errorf("told to fail: é")
	}
	return cx.EmitJSON(timer.Record(), []any{kind, key, timer.Time})
}
