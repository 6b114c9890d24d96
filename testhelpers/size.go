package testhelpers

import (
	"flag"
	"math/rand/v2"
	"os"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// Full reports whether this is the full suite, as under `make test-full`, and not the quick one.
func Full() bool { return os.Getenv("FENCEPOST_TEST_FULL") != "" }

// Size picks how much work a test does in the quick suite and in the full one.
func Size(quick, full int) int {
	if Full() {
		return full
	}
	return quick
}

// Quick reports whether this is a plain `go test`, which has less time than CI and the full suite.
func Quick() bool { return !Full() && os.Getenv("CI") == "" }

// Slow skips a test that the quick suite has no time for. CI and the full suite run it.
func Slow(t testing.TB, what string) {
	t.Helper()
	if Quick() {
		t.Skip(what + " takes too long for the quick suite; set FENCEPOST_TEST_FULL=1")
	}
}

// seed is drawn once, so that one number repeats a package's whole run.
var seed = sync.OnceValues(func() (uint64, error) {
	if given := os.Getenv("FENCEPOST_TEST_SEED"); given != "" {
		return strconv.ParseUint(given, 10, 64)
	}
	if !Full() {
		return 1, nil
	}
	return rand.Uint64N(1<<53) + 1, nil
})

// Seed returns and logs the seed for a test's random choices. It is fixed in the
// quick suite and fresh in the full one, unless FENCEPOST_TEST_SEED gives it.
func Seed(t testing.TB) uint64 {
	t.Helper()
	n, err := seed()
	require.NoError(t, err, "FENCEPOST_TEST_SEED")
	t.Logf("FENCEPOST_TEST_SEED=%d", n)
	return n
}

var rapidDefaults sync.Once

// Property is rapid.Check with the seed from Seed, and with more cases in the full
// suite. The flags -rapid.seed and -rapid.checks still apply.
func Property(t *testing.T, property func(*rapid.T)) {
	t.Helper()
	n := Seed(t)
	rapidDefaults.Do(func() {
		defaults := map[string]string{"rapid.seed": strconv.FormatUint(n, 10), "rapid.nofailfile": "true"}
		if Full() {
			defaults["rapid.checks"] = "5000"
		}
		flag.Visit(func(f *flag.Flag) { delete(defaults, f.Name) })
		for name, value := range defaults {
			_ = flag.Set(name, value)
		}
	})
	rapid.Check(t, property)
}
