package weir

import (
	"encoding/binary"

	"weir/internal/abi"
)

// nullLength stands for a null key or value, in the packed form that wit/guest.wit describes.
const nullLength = -1

// batchReader is the records of a batch that have yet to be read. The host has made it well formed.
type batchReader abi.Batch

func (b *batchReader) next() Record {
	record := Record{Timestamp: b.Timestamps[0]}
	record.Key, b.Bytes = cut(b.Bytes, b.Lengths[0])
	record.Value, b.Bytes = cut(b.Bytes, b.Lengths[1])
	if length := b.Lengths[2]; length > 0 {
		record.Headers, b.Bytes = unpackHeaders(b.Bytes[:length]), b.Bytes[length:]
	}
	b.Lengths, b.Timestamps = b.Lengths[3:], b.Timestamps[1:]
	return record
}

// cut splits off a part. It has no spare capacity, so that appending to it does not spoil the next.
func cut(packed []byte, length int32) (part, rest []byte) {
	if length == nullLength {
		return nil, packed
	}
	return packed[:length:length], packed[length:]
}

func unpackHeaders(packed []byte) []Header {
	var headers []Header
	for len(packed) > 0 {
		var name, value []byte
		name, packed = cut(packed[4:], int32(binary.LittleEndian.Uint32(packed)))
		value, packed = cut(packed[4:], int32(binary.LittleEndian.Uint32(packed)))
		headers = append(headers, Header{string(name), value})
	}
	return headers[:len(headers):len(headers)]
}

func pack(batch *abi.Batch, record *Record) {
	packed := append(append(batch.Bytes, record.Key...), record.Value...)
	headersStart := len(packed)
	for _, header := range record.Headers {
		packed = append(binary.LittleEndian.AppendUint32(packed, uint32(len(header.Name))), header.Name...)
		packed = append(binary.LittleEndian.AppendUint32(packed, uint32(packedLength(header.Value))), header.Value...)
	}
	batch.Bytes = packed
	batch.Lengths = append(batch.Lengths,
		packedLength(record.Key), packedLength(record.Value), int32(len(packed)-headersStart))
	batch.Timestamps = append(batch.Timestamps, record.Timestamp)
}

func packedLength(part []byte) int32 {
	if part == nil {
		return nullLength
	}
	return int32(len(part))
}
