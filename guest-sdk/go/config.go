package weir

import (
	"fmt"

	"weir/internal/abi"
)

// Config has the step's config table decoded into target, as JSON, before the function is first
// called. A field that the table lacks keeps its value, which is thus its default. If *C has a
// method Validate() error, that is called next. A failure of either stops the application.
//
// An instance serves one function of one step, so target can be a package variable.
func Config[C any](target *C) Option {
	load := func() error {
		if err := decode([]byte(abi.Config()), target); err != nil {
			return explain(fmt.Errorf("invalid config: %w", err), nil)
		}
		if config, ok := any(target).(interface{ Validate() error }); ok {
			if err := config.Validate(); err != nil {
				return explain(fmt.Errorf("invalid config: %w", err), nil)
			}
		}
		return nil
	}
	return Option{func(e *export) {
		refuseIfOpaque[C]()
		e.loadConfig = load
	}}
}
