package weir

import "weir/internal/abi"

const maxMetricNameBytes = 64

// Count adds to one of the step's counters. It panics if amount is negative, or unless name is 1 to
// 64 ASCII letters, digits or _. A step has at most 100 names.
func Count(name string, amount int) {
	checkMetricName(name)
	if amount < 0 {
		misuse("the counter %q cannot go down, by %d", name, amount)
	}
	abi.Count(name, uint64(amount))
}

// Gauge sets one of the step's gauges. Names are as for [Count].
func Gauge(name string, value float64) {
	checkMetricName(name)
	abi.Gauge(name, value)
}

func checkMetricName(name string) {
	ok := name != "" && len(name) <= maxMetricNameBytes
	for _, c := range []byte(name) {
		ok = ok && (c == '_' || '0' <= c && c <= '9' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z')
	}
	if !ok {
		misuse("%q cannot name a metric: use 1 to %d ASCII letters, digits or _", name, maxMetricNameBytes)
	}
}
