package abi

import "unsafe"

// To pass a list, the host asks cabi_realloc for room, and the guest may call no import until that
// returns. Go's runtime calls one whenever it reads a clock, as its collector and scheduler do, and
// any allocation or function prologue can lead to those. So the functions that the host calls here
// have no prologue (go:nosplit), and lend static memory. Only a list too long for that comes from
// the heap, with every way to a clock shut: see spill.

const wasmPageBytes = 64 << 10

// Of 64-bit words, to suit the alignment of any list.
var (
	// inbox holds lists from when the host writes them until take copies them out.
	inbox [4 * wasmPageBytes / 8]uint64
	// adapterPages is the WASI adapter's for good: one page for its stack, one for its state.
	adapterPages [2 * wasmPageBytes / 8]uint64

	inboxUsed, adapterUsed uint32
)

// spilled keeps the lists that are on the heap from the collector, while only the host knows of them.
var spilled [][]uint64

// The host knows the size of each list beforehand, so it never asks to resize one.
//
//go:wasmexport cabi_realloc
//go:nosplit
func realloc(_, _, _, size uint32) uint32 {
	words := (size + 7) / 8
	if inboxUsed+words >= uint32(len(inbox)) {
		return spill(words)
	}
	room := &inbox[inboxUsed]
	inboxUsed += words
	return uint32(uintptr(unsafe.Pointer(room)))
}

// The adapter calls this while the runtime is starting, before there is a heap.
//
//go:wasmexport cabi_realloc_adapter
//go:nosplit
func reallocForAdapter(_, _, _, size uint32) uint32 {
	room := adapterPages[adapterUsed : adapterUsed+(size+7)/8]
	adapterUsed += uint32(len(room))
	return uint32(uintptr(unsafe.Pointer(&room[0])))
}

// spill allocates without calling the host. A pinned goroutine is not preempted, and neither starts
// nor assists a collection. That leaves the allocator timing its own scavenging, and a paused
// adapter answers that with its last reading.
//
//go:nosplit
func spill(words uint32) uint32 {
	procPin()
	pauseClock(true)
	room := make([]uint64, words)
	spilled = append(spilled, room)
	pauseClock(false)
	procUnpin()
	return uint32(uintptr(unsafe.Pointer(unsafe.SliceData(room))))
}

// The runtime undertakes to keep these two for packages that link to them.

//go:linkname procPin runtime.procPin
func procPin() int

//go:linkname procUnpin runtime.procUnpin
func procUnpin()

//go:wasmimport wasi_snapshot_preview1 adapter_monotonic_clock_set_paused
func pauseClock(paused bool)

// take makes the guest's own slice, never nil, of a list that the host wrote.
func take[T any](address, length uint32) []T {
	list := unsafe.Slice((*T)(unsafe.Add(nil, address)), length)
	if offset := uintptr(address) - uintptr(unsafe.Pointer(&inbox)); offset >= unsafe.Sizeof(inbox) {
		return list
	}
	own := make([]T, length)
	copy(own, list)
	return own
}

func takeString(address, length uint32) string {
	bytes := take[byte](address, length)
	return unsafe.String(unsafe.SliceData(bytes), len(bytes))
}

// nudge is a variable so that the compiler does not remove the allocation in release.
var nudge []byte

// release frees the inbox, once every list of a call has been taken.
func release() {
	inboxUsed = 0
	if spilled != nil {
		spilled = nil
		// A spill cannot start a collection, so a guest that allocated nothing else would never
		// have one. The runtime considers it at each allocation of more than 32 KiB.
		nudge = make([]byte, 33<<10)
	}
}

// span is a list or string as it lies in memory.
type span struct{ address, length uint32 }

// spanOf describes a list, which the caller must keep alive and off the stack.
func spanOf[T any](list []T) span {
	return span{uint32(uintptr(unsafe.Pointer(unsafe.SliceData(list)))), uint32(len(list))}
}

func pointer[T any](list []T) unsafe.Pointer { return unsafe.Pointer(unsafe.SliceData(list)) }

func length[T any](list []T) uint32 { return uint32(len(list)) }
