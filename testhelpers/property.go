package testhelpers

import (
	"flag"
	"sync"
	"testing"

	"pgregory.net/rapid"
)

var seedOnce sync.Once

// Property is rapid.Check with a fixed seed, and with more cases in the full
// suite. The flags -rapid.seed and -rapid.checks still apply.
func Property(t *testing.T, property func(*rapid.T)) {
	t.Helper()
	seedOnce.Do(func() {
		defaults := map[string]string{"rapid.seed": "1", "rapid.nofailfile": "true"}
		if Size(0, 1) == 1 {
			defaults["rapid.checks"] = "5000"
		}
		flag.Visit(func(f *flag.Flag) { delete(defaults, f.Name) })
		for name, value := range defaults {
			_ = flag.Set(name, value)
		}
	})
	rapid.Check(t, property)
}
