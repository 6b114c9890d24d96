package testhelpers

import (
	"os"
	"os/exec"
	"runtime"
	"testing"
)

// Need returns the path of an outside program, or calls Missing.
func Need(t testing.TB, program string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		Missing(t, program)
	}
	return path
}

// NeedRoot calls Missing unless the tests run as root. purpose begins with "to".
func NeedRoot(t testing.TB, purpose string) {
	t.Helper()
	if os.Geteuid() != 0 {
		Missing(t, "root, "+purpose)
	}
}

// Missing skips a test that lacks a program, a right or a feature of the kernel. With CI set it
// fails the test instead, so that no promise goes unchecked there: .ci/run provides them all.
//
// A test calls t.Skip itself only if it does not apply, as on another system or in the quick suite.
func Missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("CI must provide what this test needs: %s", what)
	}
	t.Skipf("this test needs %s", what)
}

// SkipOnWindows skips the rest of a test there, and does nothing elsewhere.
func SkipOnWindows(t testing.TB, why string) {
	t.Helper()
	if runtime.GOOS == "windows" {
		t.Skip(why)
	}
}
