package weir

import (
	"errors"
	"fmt"
	"path"
	"reflect"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"

	"weir/internal/abi"
)

const (
	// The host cuts a long error at its end, which is where the place is.
	maxMessageBytes = 2000
	maxFrames       = 64
)

// Errorf is [fmt.Errorf], but the error also remembers where it was made, and Weir reports that file
// and line. This package's own errors do the same. For any other, Weir can name only the function
// that returned it.
func Errorf(format string, args ...any) error {
	return &tracedError{fmt.Errorf(format, args...), callers()}
}

type tracedError struct {
	error
	stack []uintptr
}

func (e *tracedError) Unwrap() error { return e.error }

func callers() []uintptr {
	stack := make([]uintptr, maxFrames)
	return stack[:runtime.Callers(3, stack)]
}

// misuse panics for a mistake in the program, in a function that has no error to return.
func misuse(format string, args ...any) {
	panic(Errorf(format, args...))
}

// catch, when deferred, turns a panic into *err. The frames that panicked are still on the stack.
func catch(err *error) {
	switch value := recover().(type) {
	case nil:
	case *tracedError:
		*err = explain(value, nil)
	default:
		*err = explain(Errorf("panic: %v", value), nil)
	}
}

// explain makes of err the one line that the user sees, and logs its backtrace. It returns nil for
// nil. function, which may be nil, is the user's function that is at fault if err does not say where
// it was made.
func explain(err error, function any) error {
	if err == nil {
		return nil
	}
	message := err.Error()
	if len(message) > maxMessageBytes {
		message = message[:maxMessageBytes] + "…"
	}
	message = strings.ReplaceAll(strings.TrimSpace(message), "\n", "; ")

	place, frames := placeOfFunction(function), []runtime.Frame(nil)
	// The innermost error has the last word.
	for traced := (*tracedError)(nil); errors.As(err, &traced); err = traced.error {
		if inner := usersFrames(traced.stack); inner != nil {
			place, frames = placeOfLine(inner[0].File, inner[0].Line), inner
		}
	}
	for _, frame := range frames {
		line := "backtrace: " + path.Base(frame.Function) + placeOfLine(frame.File, frame.Line)
		abi.Log(uint32(Debug), validText(line))
	}
	return errors.New(validText(message + place))
}

// usersFrames are those that are the user's code, innermost first.
func usersFrames(stack []uintptr) (own []runtime.Frame) {
	for frames, more := runtime.CallersFrames(stack), true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if placeOfLine(frame.File, frame.Line) != "" {
			own = append(own, frame)
		}
	}
	return own
}

func placeOfFunction(function any) string {
	if function == nil {
		return ""
	}
	f := runtime.FuncForPC(reflect.ValueOf(function).Pointer())
	if f == nil {
		return ""
	}
	_, name, _ := strings.Cut(path.Base(f.Name()), ".")
	return ", in " + strings.TrimSuffix(name, "-fm") + placeOfLine(f.FileLine(f.Entry()))
}

// placeOfLine is empty for a file outside the user's module. Built with -trimpath, the name of a
// file begins with the path of its module.
func placeOfLine(file string, line int) string {
	if relative, ok := strings.CutPrefix(file, mainModule()+"/"); ok {
		return fmt.Sprintf(", at %s:%d", relative, line)
	}
	return ""
}

var mainModule = sync.OnceValue(func() string {
	if build, ok := debug.ReadBuildInfo(); ok {
		return build.Main.Path
	}
	return "main"
})
