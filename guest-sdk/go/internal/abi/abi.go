// Package abi binds the world `functions` of wit/guest.wit by the component model's canonical ABI.
//
// Its names are those of that file, which says what they mean. Every list that it returns or passes
// to a [Guest] belongs to the receiver. Off WebAssembly there is no host, and stubs stand in for it.
package abi

// Batch is any number of records.
type Batch struct {
	Bytes      []byte
	Lengths    []int32
	Timestamps []int64
}

// Strings is any number of byte strings.
type Strings struct {
	Bytes   []byte
	Lengths []uint32
}

// Append adds a copy of item.
func (s *Strings) Append(item []byte) {
	s.Bytes = append(s.Bytes, item...)
	s.Lengths = append(s.Lengths, uint32(len(item)))
}

// Split returns each string. Appending to one does not spoil the next.
func (s Strings) Split() [][]byte {
	items, rest := make([][]byte, len(s.Lengths)), s.Bytes
	for i, length := range s.Lengths {
		items[i], rest = rest[:length:length], rest[length:]
	}
	return items
}

// Page is part of a scan.
type Page struct {
	// Entries alternates keys and values.
	Entries Strings
	// Next is nil when the scan is over.
	Next []byte
}

// Function is an entry of the catalog.
type Function struct {
	Name, Kind string
	Features   []string
}

// Inputs is the records or timers of one call.
type Inputs struct {
	Records Batch
	Clocks  []int64
	Sources []uint32
}

// Entries is some of a store's entries, to be migrated.
type Entries struct {
	Store        string
	FromVersion  uint32
	Keys, Values Strings
}

// Operation is what to do to an accumulator.
type Operation uint8

// The operations, in the order of the WIT enum.
const (
	Add Operation = iota
	Retract
	Merge
	Finish
)

// Work is operations on many accumulators.
type Work struct {
	Accumulators, Values Strings
	Operations           []Operation
	Targets, Operands    []uint32
}

// The kinds of function.
const (
	Processor  = "processor"
	Aggregator = "aggregator"
	Scalar     = "scalar"
)

// Guest is what the host calls. No method may panic.
type Guest interface {
	Functions() []Function
	Open(kind, name string) error
	Process(inputs Inputs) (handled uint32, err error)
	Fire(kind uint32, timers Inputs) (handled uint32, err error)
	Migrate(entries Entries) (values Strings, kept []bool, err error)
	Fold(work Work) (accumulators, results Strings, err error)
	Call(values Strings) (results Strings, err error)
}

// Exported is the component's guest. It must be set during initialization.
var Exported Guest
