package main

import "weir"

func init() {
	weir.ExportProcessor("total", total)
}

type Purchase struct {
	Amount int64 `json:"amount"`
}

type Spending struct {
	Total int64 `json:"total"`
}

var totals = weir.JSONStore[int64]("totals")

// total adds a purchase to its user's total, and emits that.
func total(cx *weir.Context, record weir.Record) error {
	var purchase Purchase
	if err := record.JSON(&purchase); err != nil {
		return err
	}
	sum, _, err := totals.Get(cx, record.Key)
	if err != nil {
		return err
	}
	sum += purchase.Amount
	if err := totals.Put(cx, record.Key, sum); err != nil {
		return err
	}
	return cx.EmitJSON(record, Spending{Total: sum})
}

// Go requires main, but Weir never calls it.
func main() {}
