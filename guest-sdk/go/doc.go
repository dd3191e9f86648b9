// Package weir turns Go functions into Weir processors, aggregators and scalar functions. You write
// one record or value at a time, and the package moves batches across the sandbox.
//
// A component is a main package that exports its functions from init. Its main is never called.
//
//	func init() {
//		weir.ExportProcessor("shout", shout)
//	}
//
//	func shout(cx *weir.Context, record weir.Record) error {
//		record.Value = bytes.ToUpper(record.Value)
//		cx.Emit(record)
//		return nil
//	}
//
//	func main() {}
//
// A returned error or a panic fails the record: its writes, timers and emits are undone, and it is
// handled by the manifest's on-error policy. Only stores and timers last, since Weir may replace
// the instance between any two records.
//
// A nil byte slice is null, which differs from an empty one. Times are milliseconds since 1970, as
// from [time.Time.UnixMilli]. JSON follows the rules of [encoding/json], but null fits only a type
// that can be nil. Stores, tables and contexts are not safe for concurrent use.
package weir
