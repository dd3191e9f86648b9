package abi

import (
	"runtime"
	"unsafe"
)

// An export's lists arrive as pairs of address and length. It returns the address of its result,
// which the host reads after the export has returned, so both of these last until the next call.
var (
	result [9]uint32
	held   []unsafe.Pointer
)

// begin ends the reading of an export's arguments.
func begin() {
	release()
	clear(held)
	held = held[:0]
}

// beginBatch also gives other goroutines a turn. Nothing runs between calls, and no thread preempts
// this one, so finalizers would otherwise wait for a processor to block.
func beginBatch() {
	begin()
	runtime.Gosched()
}

// hold keeps a list for the host to read.
func hold[T any](list []T) span {
	held = append(held, pointer(list))
	return spanOf(list)
}

// answer returns a WIT `result` of err, or else of these words.
func answer(err error, words ...uint32) *uint32 {
	if err != nil {
		message := hold([]byte(err.Error()))
		result[0], result[1], result[2] = 1, message.address, message.length
	} else {
		result[0] = 0
		copy(result[1:], words)
	}
	return &result[0]
}

// answerLists is answer for a value that is made of lists.
func answerLists(err error, lists ...span) *uint32 {
	return answer(err, unsafe.Slice(&lists[0].address, 2*len(lists))...)
}

func takeStrings(bytes, bytesLen, lengths, lengthsLen uint32) Strings {
	return Strings{take[byte](bytes, bytesLen), take[uint32](lengths, lengthsLen)}
}

func takeInputs(bytes, bytesLen, lengths, lengthsLen, timestamps, clocks, sources, count uint32) Inputs {
	records := Batch{take[byte](bytes, bytesLen), take[int32](lengths, lengthsLen), take[int64](timestamps, count)}
	return Inputs{records, take[int64](clocks, count), take[uint32](sources, count)}
}

//go:wasmexport weir:guest/catalog@1.0.0#functions
func functions() *uint32 {
	begin()
	var entries [][3]span
	for _, function := range Exported.Functions() {
		var features []span
		for _, feature := range function.Features {
			features = append(features, hold([]byte(feature)))
		}
		entries = append(entries, [3]span{hold([]byte(function.Name)), hold([]byte(function.Kind)), hold(features)})
	}
	list := hold(entries)
	result[0], result[1] = list.address, list.length
	return &result[0]
}

func open(kind, name string) *uint32 {
	begin()
	return answer(Exported.Open(kind, name))
}

//go:wasmexport weir:guest/processor@1.0.0#open
func openProcessor(name, nameLen uint32) *uint32 { return open(Processor, takeString(name, nameLen)) }

//go:wasmexport weir:guest/aggregator@1.0.0#open
func openAggregator(name, nameLen uint32) *uint32 { return open(Aggregator, takeString(name, nameLen)) }

//go:wasmexport weir:guest/scalar@1.0.0#open
func openScalar(name, nameLen uint32) *uint32 { return open(Scalar, takeString(name, nameLen)) }

//go:wasmexport weir:guest/processor@1.0.0#process
func process(bytes, bytesLen, lengths, lengthsLen, timestamps, count, clocks, _, sources, _ uint32) *uint32 {
	inputs := takeInputs(bytes, bytesLen, lengths, lengthsLen, timestamps, clocks, sources, count)
	beginBatch()
	handled, err := Exported.Process(inputs)
	return answer(err, handled)
}

//go:wasmexport weir:guest/processor@1.0.0#fire
func fire(kind, bytes, bytesLen, lengths, lengthsLen, timestamps, count, clocks, _, sources, _ uint32) *uint32 {
	timers := takeInputs(bytes, bytesLen, lengths, lengthsLen, timestamps, clocks, sources, count)
	beginBatch()
	handled, err := Exported.Fire(kind, timers)
	return answer(err, handled)
}

//go:wasmexport weir:guest/migration@1.0.0#migrate
func migrate(store, storeLen, fromVersion,
	keyBytes, keyBytesLen, keyLengths, keyCount,
	valueBytes, valueBytesLen, valueLengths, valueCount uint32,
) *uint32 {
	entries := Entries{
		Store:       takeString(store, storeLen),
		FromVersion: fromVersion,
		Keys:        takeStrings(keyBytes, keyBytesLen, keyLengths, keyCount),
		Values:      takeStrings(valueBytes, valueBytesLen, valueLengths, valueCount),
	}
	beginBatch()
	values, kept, err := Exported.Migrate(entries)
	return answerLists(err, hold(values.Bytes), hold(values.Lengths), hold(kept))
}

//go:wasmexport weir:guest/aggregator@1.0.0#fold
func fold(accumulatorBytes, accumulatorBytesLen, accumulatorLengths, accumulatorCount,
	valueBytes, valueBytesLen, valueLengths, valueCount,
	operations, count, targets, _, operands, _ uint32,
) *uint32 {
	work := Work{
		Accumulators: takeStrings(accumulatorBytes, accumulatorBytesLen, accumulatorLengths, accumulatorCount),
		Values:       takeStrings(valueBytes, valueBytesLen, valueLengths, valueCount),
		Operations:   take[Operation](operations, count),
		Targets:      take[uint32](targets, count),
		Operands:     take[uint32](operands, count),
	}
	beginBatch()
	accumulators, results, err := Exported.Fold(work)
	return answerLists(err,
		hold(accumulators.Bytes), hold(accumulators.Lengths), hold(results.Bytes), hold(results.Lengths))
}

//go:wasmexport weir:guest/scalar@1.0.0#call
func call(bytes, bytesLen, lengths, count uint32) *uint32 {
	values := takeStrings(bytes, bytesLen, lengths, count)
	beginBatch()
	results, err := Exported.Call(values)
	return answerLists(err, hold(results.Bytes), hold(results.Lengths))
}
