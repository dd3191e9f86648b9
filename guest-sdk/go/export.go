package weir

import (
	"strconv"

	"weir/internal/abi"
)

// export is one function of the component.
type export struct {
	abi.Function
	// start readies it to be the one function of this instance.
	start      func()
	loadConfig func() error
	onTimer    func(*Context, Timer) error
	migrate    func(*OldEntry) error
}

var exports []*export

// An Option adds to a function as it is exported.
type Option struct{ apply func(*export) }

// ExportProcessor offers a processor to manifests, under name. Call it from init.
//
// Weir calls onRecord for each record, in order. It may use stores and timers, and emit any number
// of records.
func ExportProcessor(name string, onRecord func(*Context, Record) error, options ...Option) {
	processor := register(abi.Processor, name, options)
	processor.start = func() { bound.processor = newProcessor(onRecord, processor.onTimer, processor.migrate) }
}

// OnTimer gives a processor the function that handles its timers. Without one it can set none.
func OnTimer(onTimer func(*Context, Timer) error) Option {
	return Option{func(e *export) {
		e.addProcessorFeature("OnTimer", "timers")
		e.onTimer = onTimer
	}}
}

// StateVersion says that a processor has changed the form of what it stores. The first version is 1.
//
// Weir passes each entry that an earlier version wrote to migrate, before the processor sees another
// record, and goes on where it was after a restart. An error stops the application.
func StateVersion(version int, migrate func(*OldEntry) error) Option {
	return Option{func(e *export) {
		if version < 2 {
			refuse("the state version of %q must be 2 or more, not %d", e.Name, version)
		}
		e.addProcessorFeature("StateVersion", "state-version="+strconv.Itoa(version))
		e.migrate = migrate
	}}
}

func (e *export) addProcessorFeature(option, feature string) {
	if e.Kind != abi.Processor {
		refuse("%s is only for processors, and not for the %s %q", option, e.Kind, e.Name)
	}
	e.Features = append(e.Features, feature)
}

func register(kind, name string, options []Option) *export {
	for _, other := range exports {
		if other.Name == name {
			refuse("%q is exported twice", name)
		}
	}
	e := &export{Function: abi.Function{Name: name, Kind: kind}}
	for _, option := range options {
		option.apply(e)
	}
	exports = append(exports, e)
	return e
}

// refuse ends the instance for a mistake made during initialization, when there is no call to fail.
func refuse(format string, args ...any) {
	abi.Abort(explain(Errorf(format, args...), nil).Error())
}
