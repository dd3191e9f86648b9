package weir

import "weir/internal/abi"

const (
	// Past this the records go to the host at once, so that a processor that emits without end meets
	// the host's budget for output, which names the fault, and not its limit on memory.
	sendAtBytes = 1 << 20
	// Three lengths, a timestamp, an output and a cause. Even null records fill the outbox.
	bytesPerRecord = 3*4 + 8 + 4 + 4
)

// outbox gathers emitted records, so that a batch of input costs one call to the host.
type outbox struct {
	records         abi.Batch
	outputs, causes []uint32
}

func (o *outbox) push(record *Record, output, cause uint32) {
	if record.Timestamp < 0 {
		misuse("a record's timestamp, %d, is before 1970", record.Timestamp)
	}
	pack(&o.records, record)
	o.outputs = append(o.outputs, output)
	o.causes = append(o.causes, cause)
	if len(o.records.Bytes)+len(o.causes)*bytesPerRecord >= sendAtBytes {
		o.send()
	}
}

func (o *outbox) send() {
	if len(o.causes) > 0 {
		abi.Emit(o.records, o.outputs, o.causes)
		o.clear()
	}
}

// clear keeps the buffers, for the next batch.
func (o *outbox) clear() {
	o.records.Bytes = o.records.Bytes[:0]
	o.records.Lengths = o.records.Lengths[:0]
	o.records.Timestamps = o.records.Timestamps[:0]
	o.outputs = o.outputs[:0]
	o.causes = o.causes[:0]
}
