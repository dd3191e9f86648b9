package weir

import (
	"fmt"

	"weir/internal/abi"
)

func init() {
	abi.Exported = component{}
}

// bound holds the one function that Open bound this instance to.
var bound struct {
	processor *processor
	fold      func(abi.Work) (accumulators, results abi.Strings, err error)
	call      func(values abi.Strings) (results abi.Strings, err error)
}

// component is what the host calls. It turns every panic into an error.
type component struct{}

func (component) Functions() []abi.Function {
	if len(exports) == 0 {
		refuse("the program exports nothing; call weir.ExportProcessor from init, since main is never run")
	}
	var functions []abi.Function
	for _, e := range exports {
		functions = append(functions, e.Function)
	}
	return functions
}

func (component) Open(kind, name string) (err error) {
	defer catch(&err)
	for _, e := range exports {
		if e.Kind == kind && e.Name == name {
			e.start()
			if e.loadConfig != nil {
				return e.loadConfig()
			}
			return nil
		}
	}
	return fmt.Errorf("no %s is exported as %q", kind, name)
}

func (component) Process(inputs abi.Inputs) (handled uint32, err error) {
	defer catch(&err)
	return bound.processor.process(inputs)
}

func (component) Fire(kind uint32, timers abi.Inputs) (handled uint32, err error) {
	defer catch(&err)
	return bound.processor.fire(TimerKind(kind), timers)
}

func (component) Migrate(entries abi.Entries) (values abi.Strings, kept []bool, err error) {
	defer catch(&err)
	return migrateAll(bound.processor.migrate, entries)
}

func (component) Fold(work abi.Work) (accumulators, results abi.Strings, err error) {
	defer catch(&err)
	return bound.fold(work)
}

func (component) Call(values abi.Strings) (results abi.Strings, err error) {
	defer catch(&err)
	return bound.call(values)
}
