package main

import (
	"fmt"
	"strings"

	"weir"
)

var counts = weir.JSONStore[uint64]("counts")

// count keeps and emits a number for each key.
func count(cx *weir.Context, record weir.Record) error {
	total, _, err := counts.Get(cx, keyOf(record))
	if err != nil {
		return err
	}
	total++
	if err := counts.Put(cx, keyOf(record), total); err != nil {
		return err
	}
	return cx.EmitJSON(record, total)
}

type Counted struct {
	Origin string `json:"origin"`
	Total  uint64 `json:"total"`
}

var countsV2 = weir.JSONStore[Counted]("counts")

// countV2 keeps and emits an object for each key.
func countV2(cx *weir.Context, record weir.Record) error {
	counted, _, err := countsV2.Get(cx, keyOf(record))
	if err != nil {
		return err
	}
	counted.Total++
	if err := countsV2.Put(cx, keyOf(record), counted); err != nil {
		return err
	}
	return cx.EmitJSON(record, counted)
}

// toV2 deletes the key "stale", and notes in each other entry where it was found.
func toV2(entry *weir.OldEntry) error {
	if string(entry.Key) == "stale" {
		entry.Delete()
		return nil
	}
	counted := Counted{Origin: fmt.Sprintf("%s/%d", entry.Store, entry.Version)}
	if err := entry.JSON(&counted.Total); err != nil {
		return err
	}
	return entry.SetJSON(counted)
}

// Concat spells out its history, such as "+a+b-a". It fails on the value "fail".
type Concat struct {
	Text string `json:"text"`
}

func (c *Concat) Add(word string) error {
	if word == "fail" {
		return weir.Errorf("told to fail: é")
	}
	c.Text += "+" + word
	return nil
}

func (c *Concat) Retract(word string) error {
	c.Text += "-" + word
	return nil
}

func (c *Concat) Merge(later *Concat) error {
	c.Text += "(" + later.Text + ")"
	return nil
}

func (c *Concat) Result() (string, error) { return c.Text, nil }

// DotProduct takes two arguments. It can neither merge nor retract.
type DotProduct struct {
	Sum float64 `json:"sum"`
}

func (d *DotProduct) Add(factors [2]float64) error {
	d.Sum += factors[0] * factors[1]
	return nil
}

func (d *DotProduct) Result() (float64, error) { return d.Sum, nil }

// same decodes its one argument, which may be an array, and encodes it again.
func same(value any) (any, error) { return value, nil }

type greeting struct {
	Name  *string
	Times int
}

// greet takes two arguments and the step's config. A null name gives null, and the name "fail" fails.
func greet(g greeting) (*string, error) {
	if g.Name == nil {
		return nil, nil
	}
	if *g.Name == "fail" {
		return nil, weir.Errorf("told to fail: é")
	}
	text := config.Greeting + " " + *g.Name + strings.Repeat("!", g.Times)
	return &text, nil
}
