// The guest of tests/sdks/conformance. Each other SDK has one that does the same, to the byte.
package main

import "weir"

func init() {
	weir.ExportProcessor("describe", describe)
	weir.ExportProcessor("reshape", reshape)
	weir.ExportProcessor("obey", obey, weir.OnTimer(ring), weir.Config(&config))
	weir.ExportProcessor("count", count)
	weir.ExportProcessor("count-v2", countV2, weir.StateVersion(2, toV2))
	weir.ExportAggregator[*Concat]("concat")
	weir.ExportAggregator[*DotProduct]("dot-product")
	weir.ExportScalar("same", same)
	weir.ExportScalar("greet", greet, weir.Config(&config))
}

var config struct {
	Greeting string  `json:"greeting"`
	Limits   []int64 `json:"limits"`
}

// keyOf returns a record's key, or the empty one in place of null.
func keyOf(record weir.Record) []byte {
	return append([]byte{}, record.Key...)
}

func main() {}
