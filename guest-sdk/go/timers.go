package weir

import "weir/internal/abi"

// A TimerKind says what a timer waits for: the watermark or the wall clock.
type TimerKind uint8

const (
	// EventTime timers fire after the record that takes [Context.Clock] to their time or beyond.
	EventTime TimerKind = iota
	// ProcessingTime timers fire once [Context.WallClock] reaches their time.
	ProcessingTime
)

// A Timer is one that has fired, with what it was set with. The watermark or the wall clock may be
// well past its time.
type Timer struct {
	Kind TimerKind
	Key  []byte
	Time int64
}

// Record returns a record to build output from: it has the timer's key and time, and a null value.
func (t Timer) Record() Record { return Record{Key: t.Key, Timestamp: t.Time} }

// SetTimer sets a timer, which commits with the state and so survives restarts. Setting the same
// kind, key and time twice makes one timer. A nil key counts as an empty one.
//
// It panics if time is negative, or if the processor was exported without [OnTimer].
func (cx *Context) SetTimer(kind TimerKind, key []byte, time int64) {
	cx.checkTimer(kind, time)
	cx.inputLimit = abi.SetTimer(cx.input, uint32(kind), key, time)
}

// CancelTimer removes a timer, if it is set. It panics when [Context.SetTimer] would.
func (cx *Context) CancelTimer(kind TimerKind, key []byte, time int64) {
	cx.checkTimer(kind, time)
	cx.inputLimit = abi.CancelTimer(cx.input, uint32(kind), key, time)
}

func (cx *Context) checkTimer(kind TimerKind, time int64) {
	switch {
	case !cx.hasTimers:
		misuse("the processor uses a timer, but was exported without weir.OnTimer")
	case kind > ProcessingTime:
		misuse("%d is no kind of timer", kind)
	case time < 0:
		misuse("a timer's time, %d, is before 1970", time)
	}
}
