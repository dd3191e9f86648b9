package weir

import (
	"fmt"
	"strings"

	"weir/internal/abi"
)

// A Level is how much a line of the log matters.
type Level uint8

const (
	Debug Level = iota // Detail for whoever develops the processor.
	Info               // Normal operation. What a program prints has this level.
	Warn               // Something odd that the processor handled.
	Error              // Something that needs attention.
)

// Logf writes a line to the application's log, formatted as by [fmt.Sprintf].
func Logf(level Level, format string, args ...any) {
	if level > Error {
		misuse("%d is no level of the log", level)
	}
	abi.Log(uint32(level), validText(fmt.Sprintf(format, args...)))
}

// validText makes a string fit to pass to the host, which takes only UTF-8.
func validText(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }
