package weir

import "weir/internal/abi"

const mainOutput = 0

// A Context is a processor's way to its outputs, stores and timers, for the record or timer being
// handled. Only Weir can make one, and it must not be used after the handler has returned.
type Context struct {
	step      string
	partition int
	sources   []string
	hasTimers bool
	outputs   map[string]uint32
	outbox    outbox
	// scratch is where a value is encoded on its way to the outbox or a store.
	scratch []byte

	// inputLimit is how many inputs of this batch may be handled. A timer that falls due lowers it.
	inputLimit uint32
	input      uint32
	source     uint32
	clock      int64
}

// Emit sends a copy of record to the step's main output. It panics if the timestamp is negative.
func (cx *Context) Emit(record Record) {
	cx.outbox.push(&record, mainOutput, cx.input)
}

// EmitJSON is [Context.Emit] with the JSON of value in place of the record's value.
func (cx *Context) EmitJSON(record Record, value any) (err error) {
	if cx.scratch, err = appendJSON(cx.scratch[:0], value); err != nil {
		return errNotJSON("the value", err)
	}
	record.Value = cx.scratch
	cx.outbox.push(&record, mainOutput, cx.input)
	return nil
}

// EmitTo is [Context.Emit] for a named output. It fails if the step's outputs do not list that.
func (cx *Context) EmitTo(output string, record Record) error {
	handle, known := cx.outputs[output]
	if !known {
		var err error
		if handle, err = abi.OpenOutput(validText(output)); err != nil {
			return Errorf("%w", err)
		}
		cx.outputs[output] = handle
	}
	cx.outbox.push(&record, handle, cx.input)
	return nil
}

// Source returns the entry of the step's from that the record came from. For a timer it is the first.
func (cx *Context) Source() string { return cx.sources[cx.source] }

// Clock returns the step's watermark: how far event time has come. It never goes back. It is
// [math.MinInt64] before event time begins, and [math.MaxInt64] once the input is over for good.
func (cx *Context) Clock() int64 { return cx.clock }

// WallClock returns the time of day. It stands still during a batch.
func (cx *Context) WallClock() int64 { return abi.Now() }

// Step returns the step's name in the manifest.
func (cx *Context) Step() string { return cx.step }

// Partition returns the partition being processed.
func (cx *Context) Partition() int { return cx.partition }
