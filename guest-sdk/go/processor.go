package weir

import (
	"math"

	"weir/internal/abi"
)

// processor is an open processor. It turns the host's batches into one call a record.
type processor struct {
	onRecord func(*Context, Record) error
	onTimer  func(*Context, Timer) error
	migrate  func(*OldEntry) error
	cx       Context
}

func newProcessor(
	onRecord func(*Context, Record) error, onTimer func(*Context, Timer) error, migrate func(*OldEntry) error,
) *processor {
	return &processor{onRecord, onTimer, migrate, Context{
		step:      abi.Step(),
		partition: int(abi.Partition()),
		sources:   abi.Sources(),
		hasTimers: onTimer != nil,
		outputs:   map[string]uint32{},
	}}
}

func (p *processor) process(inputs abi.Inputs) (uint32, error) {
	handled, err := p.each(inputs, p.onRecord)
	return handled, explain(err, p.onRecord)
}

func (p *processor) fire(kind TimerKind, timers abi.Inputs) (uint32, error) {
	handled, err := p.each(timers, func(cx *Context, record Record) error {
		return p.onTimer(cx, Timer{kind, record.Key, record.Timestamp})
	})
	return handled, explain(err, p.onTimer)
}

func (p *processor) each(inputs abi.Inputs, handle func(*Context, Record) error) (uint32, error) {
	cx, records := &p.cx, batchReader(inputs.Records)
	// A call that failed leaves its emits behind, and they must never be sent.
	cx.outbox.clear()
	cx.inputLimit = math.MaxUint32
	for cx.input = 0; cx.input < min(uint32(len(inputs.Clocks)), cx.inputLimit); cx.input++ {
		cx.clock, cx.source = inputs.Clocks[cx.input], inputs.Sources[cx.input]
		if err := handle(cx, records.next()); err != nil {
			return 0, err
		}
	}
	cx.outbox.send()
	return cx.input, nil
}
