package cli

import (
	"cmp"
	"errors"
	"math"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/fencepost/fencepost/internal/childproc/signals"
	"github.com/fencepost/fencepost/internal/lease/leaserun"
	"github.com/fencepost/fencepost/internal/sys/realpath"
)

const (
	day          = 24 * time.Hour
	defaultGrace = 5 * time.Second
)

// A duration is a flag that takes a unit, days included.
type duration struct {
	value *time.Duration
	// millis lets a bare number stand for milliseconds.
	millis bool
	// bare is the number that was given without a unit, if one was.
	bare string
	// endless lets "forever" stand for the longest duration.
	endless bool
}

func (*duration) Type() string { return "duration" }

func (d *duration) String() string {
	if *d.value == 0 {
		return "0"
	}
	if *d.value == math.MaxInt64 {
		return "forever"
	}
	if *d.value%day == 0 {
		return strconv.Itoa(int(*d.value/day)) + "d"
	}
	return d.value.String()
}

func (d *duration) Set(s string) error {
	d.bare = ""
	if d.endless && s == "forever" {
		*d.value = math.MaxInt64
		return nil
	}
	if d.millis && s != "" && strings.Trim(s, "0123456789") == "" {
		d.bare, s = s, s+"ms"
	}
	parsed, err := parseDuration(s)
	if err != nil || parsed < 0 || strings.Contains(s, "-") {
		const want = "want a duration with a unit, such as 200ms, 30s, 5m, 2h or 7d, and under 290 years"
		if d.endless {
			return errors.New(want + `; or "forever"`)
		}
		return errors.New(want)
	}
	*d.value = parsed
	return nil
}

func parseDuration(s string) (time.Duration, error) {
	days, rest, ok := strings.Cut(s, "d")
	if !ok {
		return time.ParseDuration(s)
	}
	hours, err := time.ParseDuration(days + "h")
	if err != nil || hours > math.MaxInt64/24 || strings.Trim(days, "0123456789.") != "" {
		return 0, strconv.ErrRange
	}
	more, err := time.ParseDuration(cmp.Or(rest, "0"))
	return 24*hours + more, err
}

func durationFlag(cmd *cobra.Command, value *time.Duration, name string, initial time.Duration, usage string) {
	*value = initial
	flag := &duration{value: value, millis: name == "ttl" || name == "wait", endless: name == "wait" || name == "linger" || name == "drain"}
	if flag.endless {
		usage += `, or "forever"`
	}
	cmd.Flags().Var(flag, name, usage)
}

func graceFlag(cmd *cobra.Command, value *time.Duration) {
	durationFlag(cmd, value, "grace", defaultGrace, "the time between TERM and KILL when processes are stopped")
}

// A stopSignal is a flag that takes a signal's name or number.
type stopSignal syscall.Signal

func stopSignalFlag(cmd *cobra.Command, value *syscall.Signal, usual string) {
	cmd.Flags().Var((*stopSignal)(value), "stop-signal", "ask processes to end with this signal (default: "+usual+")")
}

func (*stopSignal) Type() string     { return "NAME" }
func (s *stopSignal) String() string { return strconv.Itoa(int(*s)) }

func (s *stopSignal) Set(text string) error {
	sig, known := signals.Parse(text)
	if !known {
		return errors.New("want a signal of this system, such as INT or QUIT")
	}
	*s = stopSignal(sig)
	return signals.CheckStop(sig)
}

// An exitCode is a flag that takes an exit status.
type exitCode uint8

func (*exitCode) Type() string     { return "N" }
func (c *exitCode) String() string { return strconv.Itoa(int(*c)) }

func (c *exitCode) Set(s string) error {
	n, err := strconv.ParseUint(s, 10, 8)
	if err != nil {
		return errors.New("want a number from 0 to 255")
	}
	*c = exitCode(n)
	return nil
}

// A positive is a flag that takes a whole number from 1 up. It is 0 until it is given.
type positive struct {
	value *int
	name  string
}

func (p positive) Type() string   { return p.name }
func (p positive) String() string { return strconv.Itoa(*p.value) }

func (p positive) Set(s string) error {
	n, err := strconv.ParseUint(s, 10, 31)
	if err != nil || n == 0 {
		return errors.New("want a whole number, 1 or more")
	}
	*p.value = int(n)
	return nil
}

// A portRange is a flag that takes PORT or FIRST-LAST.
type portRange struct{ *leaserun.PortRange }

func (portRange) Type() string   { return "RANGE" }
func (portRange) String() string { return "" }

func (p portRange) Set(s string) error {
	low, high, isRange := strings.Cut(s, "-")
	if !isRange {
		high = low
	}
	first, firstErr := strconv.ParseUint(low, 10, 16)
	last, lastErr := strconv.ParseUint(high, 10, 16)
	if firstErr != nil || lastErr != nil || first == 0 || last < first {
		return errors.New("want a port or a rising range, such as 3000-3099, within 1-65535")
	}
	*p.PortRange = leaserun.PortRange{First: int(first), Last: int(last)}
	return nil
}

// checkFlags runs before every verb.
func (a *app) checkFlags(cmd *cobra.Command, _ []string) (err error) {
	if err := cmp.Or(nonEmpty(cmd), checkStdout(cmd)); err != nil {
		return err
	}
	cmd.Flags().Visit(a.warnOfMillis)
	a.cwd, err = realpath.ExpandHome(a.cwd)
	return err
}

// nonEmpty refuses a flag that is given as "", which is most often an unset shell
// variable. Falling back on the default would then protect the wrong thing.
func nonEmpty(cmd *cobra.Command) error {
	for _, name := range []string{"store", "cwd", "run-id", "workspace-root", "once-key", "report", "holder"} {
		if f := cmd.Flags().Lookup(name); f != nil && f.Changed && f.Value.String() == "" {
			return errors.New("--" + name + " is empty")
		}
	}
	return nil
}
