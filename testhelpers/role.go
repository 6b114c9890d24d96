// Package testhelpers starts real child processes for this module's tests.
//
// A test binary re-executes itself in a named role, and the two sides keep in
// step by exchanging lines over pipes. The package is not part of Fencepost's
// stable API.
package testhelpers

import (
	"bufio"
	"flag"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"
)

// roleFlag is the first argument of a test binary that is to play a role. An
// argument, unlike a variable, is not inherited by the role's own children.
const roleFlag = "-fencepost.role"

// A Role is the main function of a child process. An error ends it with status 1.
type Role func(args []string) error

// TestsAtOnce is the fewest parallel tests that Main runs at a time, however few cores there are,
// since most tests wait for other processes. A package whose tests wait out grace periods and
// leases raises it before it calls Main.
var TestsAtOnce = 6

// Main is the body of a TestMain: it plays a role if the process was started
// for one, and runs the tests otherwise.
func Main(m *testing.M, roles map[string]Role) {
	if len(os.Args) < 3 || os.Args[1] != roleFlag {
		_ = os.Unsetenv("FENCEPOST_STORE") // No test may reach the store of whoever runs it.
		// The race runtime otherwise sleeps for a second in every child that exits.
		_ = os.Setenv("GORACE", strings.TrimSpace(os.Getenv("GORACE")+" atexit_sleep_ms=0"))
		// This is only the default: m.Run parses the flags.
		_ = flag.Set("test.parallel", strconv.Itoa(max(runtime.GOMAXPROCS(0), TestsAtOnce)))
		code := m.Run()
		removeBuilds()
		os.Exit(code)
	}
	name := os.Args[2]
	role, ok := roles[name]
	if !ok {
		fmt.Fprintf(os.Stderr, "no role named %q\n", name)
		os.Exit(2)
	}
	if err := role(os.Args[3:]); err != nil {
		fmt.Fprintf(os.Stderr, "role %s: %v\n", name, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// RoleArgs returns the command line that runs this test binary in a role.
func RoleArgs(role string, args ...string) []string {
	self, err := os.Executable()
	if err != nil {
		self = os.Args[0]
	}
	return append([]string{self, roleFlag, role}, args...)
}

var fromParent = bufio.NewReader(os.Stdin)

// Say sends one line from a role to its test.
func Say(line string) {
	_, _ = os.Stdout.WriteString(line + "\n")
}

// Hear blocks a role until its test sends a line. The role exits once the test
// is gone, so a test that fails leaves no child waiting.
func Hear() string {
	line, err := fromParent.ReadString('\n')
	if err != nil {
		os.Exit(0)
	}
	return strings.TrimRight(line, "\r\n")
}
