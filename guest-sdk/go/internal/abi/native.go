//go:build !wasip1

package abi

import (
	"fmt"
	"os"
)

// These let editors, vet and a project's own tests compile the SDK for their machine. Logs and
// metrics are harmless there; all else needs a context, which only Weir can make.

const noHost = "weir: this works only in a component that Weir is running"

func Log(_ uint32, message string) { fmt.Fprintln(os.Stderr, message) }
func Abort(message string)         { panic(message) }
func Count(string, uint64)         {}
func Gauge(string, float64)        {}

func OpenStore(string) (uint32, error)                   { panic(noHost) }
func Get(uint32, uint32, []byte) []byte                  { panic(noHost) }
func Put(uint32, uint32, []byte, []byte)                 { panic(noHost) }
func Delete(uint32, uint32, []byte)                      { panic(noHost) }
func Range(uint32, uint32, []byte, []byte, uint32) Page  { panic(noHost) }
func Prefix(uint32, uint32, []byte, []byte, uint32) Page { panic(noHost) }
func OpenOutput(string) (uint32, error)                  { panic(noHost) }
func Emit(Batch, []uint32, []uint32)                     { panic(noHost) }
func SetTimer(uint32, uint32, []byte, int64) uint32      { panic(noHost) }
func CancelTimer(uint32, uint32, []byte, int64) uint32   { panic(noHost) }
func Now() int64                                         { panic(noHost) }
func Config() string                                     { panic(noHost) }
func Step() string                                       { panic(noHost) }
func Sources() []string                                  { panic(noHost) }
func Partition() uint32                                  { panic(noHost) }
