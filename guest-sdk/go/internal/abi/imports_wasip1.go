package abi

import (
	"errors"
	"unsafe"
)

// reply is where the host writes a result of more than one word. It is not on the stack, which can
// move while the host allocates. The host has read a call's arguments by then, so they need not
// escape to the heap.
var reply [7]uint32

// isSet reads the tag of an option or result, which fills only the first byte of its word.
func isSet(word uint32) bool { return uint8(word) != 0 }

func replyHandle() (uint32, error) {
	defer release()
	if isSet(reply[0]) {
		return 0, errors.New(takeString(reply[1], reply[2]))
	}
	return reply[1], nil
}

func replyString() string {
	defer release()
	return takeString(reply[0], reply[1])
}

func replyPage() Page {
	defer release()
	page := Page{Entries: takeStrings(reply[0], reply[1], reply[2], reply[3])}
	if isSet(reply[4]) {
		page.Next = take[byte](reply[5], reply[6])
	}
	return page
}

// OpenStore finds a store or a table.
func OpenStore(name string) (uint32, error) {
	stateOpen(name, &reply[0])
	return replyHandle()
}

//go:wasmimport weir:guest/state@1.0.0 open
func stateOpen(name string, reply *uint32)

// Get returns a key's value, or nil.
func Get(store, input uint32, key []byte) []byte {
	stateGet(store, input, pointer(key), length(key), &reply[0])
	if !isSet(reply[0]) {
		return nil
	}
	value := take[byte](reply[1], reply[2])
	release()
	return value
}

//go:wasmimport weir:guest/state@1.0.0 get
//go:noescape
func stateGet(store, input uint32, key unsafe.Pointer, keyLen uint32, reply *uint32)

// Put writes a key.
func Put(store, input uint32, key, value []byte) {
	statePut(store, input, pointer(key), length(key), pointer(value), length(value))
}

//go:wasmimport weir:guest/state@1.0.0 put
//go:noescape
func statePut(store, input uint32, key unsafe.Pointer, keyLen uint32, value unsafe.Pointer, valueLen uint32)

// Delete removes a key.
func Delete(store, input uint32, key []byte) {
	stateDelete(store, input, pointer(key), length(key))
}

//go:wasmimport weir:guest/state@1.0.0 delete
//go:noescape
func stateDelete(store, input uint32, key unsafe.Pointer, keyLen uint32)

// Range reads a page from start to end, or to the last key if end is nil.
func Range(store, input uint32, start, end []byte, limit uint32) Page {
	stateRange(store, input, pointer(start), length(start), end != nil, pointer(end), length(end), limit, &reply[0])
	return replyPage()
}

//go:wasmimport weir:guest/state@1.0.0 range
func stateRange(store, input uint32, start unsafe.Pointer, startLen uint32,
	hasEnd bool, end unsafe.Pointer, endLen, limit uint32, reply *uint32)

// Prefix reads a page of the keys that begin with prefix, from start.
func Prefix(store, input uint32, prefix, start []byte, limit uint32) Page {
	statePrefix(store, input, pointer(prefix), length(prefix), true, pointer(start), length(start), limit, &reply[0])
	return replyPage()
}

//go:wasmimport weir:guest/state@1.0.0 prefix
func statePrefix(store, input uint32, prefix unsafe.Pointer, prefixLen uint32,
	hasStart bool, start unsafe.Pointer, startLen, limit uint32, reply *uint32)

// OpenOutput finds a named output.
func OpenOutput(name string) (uint32, error) {
	emitOpen(name, &reply[0])
	return replyHandle()
}

//go:wasmimport weir:guest/emit@1.0.0 open
func emitOpen(name string, reply *uint32)

// Emit sends records.
func Emit(records Batch, outputs, causes []uint32) {
	emitEmit(pointer(records.Bytes), length(records.Bytes), pointer(records.Lengths), length(records.Lengths),
		pointer(records.Timestamps), length(records.Timestamps),
		pointer(outputs), length(outputs), pointer(causes), length(causes))
}

//go:wasmimport weir:guest/emit@1.0.0 emit
func emitEmit(bytes unsafe.Pointer, bytesLen uint32, lengths unsafe.Pointer, lengthsLen uint32,
	timestamps unsafe.Pointer, timestampsLen uint32,
	outputs unsafe.Pointer, outputsLen uint32, causes unsafe.Pointer, causesLen uint32)

// SetTimer sets a timer, and returns how many inputs may be handled.
func SetTimer(input, kind uint32, key []byte, time int64) uint32 {
	return timersSet(input, kind, pointer(key), length(key), time)
}

//go:wasmimport weir:guest/timers@1.0.0 set
//go:noescape
func timersSet(input, kind uint32, key unsafe.Pointer, keyLen uint32, time int64) uint32

// CancelTimer removes a timer, and returns how many inputs may be handled.
func CancelTimer(input, kind uint32, key []byte, time int64) uint32 {
	return timersCancel(input, kind, pointer(key), length(key), time)
}

//go:wasmimport weir:guest/timers@1.0.0 cancel
//go:noescape
func timersCancel(input, kind uint32, key unsafe.Pointer, keyLen uint32, time int64) uint32

// Now reads the wall clock.
//
//go:wasmimport weir:guest/timers@1.0.0 now
func Now() int64

// Log writes a line, which must be UTF-8.
//
//go:wasmimport weir:guest/log@1.0.0 log
func Log(level uint32, message string)

// Abort ends the instance. The message must be UTF-8.
//
//go:wasmimport weir:guest/log@1.0.0 abort
func Abort(message string)

// Count adds to a counter.
//
//go:wasmimport weir:guest/metrics@1.0.0 count
func Count(name string, amount uint64)

// Gauge sets a gauge.
//
//go:wasmimport weir:guest/metrics@1.0.0 gauge
func Gauge(name string, value float64)

// Config returns the step's config table, as JSON.
func Config() string {
	configJSON(&reply[0])
	return replyString()
}

//go:wasmimport weir:guest/config@1.0.0 json
func configJSON(reply *uint32)

// Step returns the step's name.
func Step() string {
	configStep(&reply[0])
	return replyString()
}

//go:wasmimport weir:guest/config@1.0.0 step
func configStep(reply *uint32)

// Sources returns the step's `from` list.
func Sources() []string {
	configSources(&reply[0])
	defer release()
	var names []string
	for _, name := range take[span](reply[0], reply[1]) {
		names = append(names, takeString(name.address, name.length))
	}
	return names
}

//go:wasmimport weir:guest/config@1.0.0 sources
func configSources(reply *uint32)

// Partition returns the partition that this instance serves.
//
//go:wasmimport weir:guest/config@1.0.0 partition
func Partition() uint32
