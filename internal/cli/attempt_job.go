package cli

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/fencepost/fencepost/attempt"
)

// jobFlags are the flags of `attempt run` for a job that nobody watches.
type jobFlags struct {
	opts   *attempt.Options
	report string
}

func newJobFlags(cmd *cobra.Command, opts *attempt.Options) *jobFlags {
	job := &jobFlags{opts: opts}
	flags := cmd.Flags()
	flags.StringVar(&opts.OnceKey, "once-key", "", "start nothing if an attempt with this `TEXT` as its key has finished with 0")
	flags.IntVar(&opts.Retries, "retries", 0, "try up to `N` more times after a failure or a timeout, each time after proof")
	durationFlag(cmd, &opts.Backoff, "backoff", time.Second, "the pause before the first retry; it doubles each time")
	flags.BoolVar(&opts.Log, "log", false, `also copy the command's output to the attempt, for "attempt logs"`)
	flags.Var((*byteSize)(&opts.LogLimit), "log-limit", "the most that the log takes, in bytes or with K, M or G, from 1K (default: 64M)")
	flags.StringVar(&job.report, "report", "", "write the last attempt's JSON to `FILE`")
	return job
}

// prepareJob checks the flags before anything starts. The result is nil without --report.
func (a *app) prepareJob(job *jobFlags, runID string) (*reportFile, error) {
	opts := job.opts
	opts.Backoff = exactly(opts.Backoff)
	switch {
	case opts.LogLimit != 0 && !opts.Log:
		return nil, usageError{errors.New("--log-limit needs --log")}
	case opts.OnceKey != "" && runID == "":
		return nil, usageError{errors.New("--once-key needs --run-id, since each call would otherwise start a new run")}
	case opts.Once && runID == "":
		a.Warn("--once skips nothing without --run-id, since each call then starts a new run")
	}
	if job.report == "" {
		return nil, nil
	}
	path, err := a.absolute(job.report)
	if err != nil {
		return nil, err
	}
	report, err := prepareReport(path)
	if err != nil {
		return nil, fmt.Errorf("%w: --report: %w", attempt.ErrInvalidInput, err)
	}
	return report, nil
}

// onLastStart calls started only for the last try that there can be. The wrapper lets go of
// its pipes then, and until then a retry needs them.
func onLastStart(retries int, started func(pid int)) func(attempt.Report) {
	return func(r attempt.Report) {
		if retries == 0 {
			started(r.Processes[0].Pid)
		}
		retries--
	}
}

// A byteSize is a flag that takes a number of bytes, or of KiB, MiB or GiB.
type byteSize int64

func (*byteSize) Type() string     { return "SIZE" }
func (b *byteSize) String() string { return strconv.FormatInt(int64(*b), 10) }

func (b *byteSize) Set(s string) error {
	shifts := map[string]int{"": 0, "K": 10, "KIB": 10, "M": 20, "MIB": 20, "G": 30, "GIB": 30}
	unit := strings.TrimLeft(s, "0123456789")
	shift, known := shifts[strings.ToUpper(unit)]
	n, err := strconv.ParseInt(strings.TrimSuffix(s, unit), 10, 64)
	if err != nil || !known || n == 0 || n > math.MaxInt64>>shift {
		return errors.New("want a size such as 500K, 64M or 2G")
	}
	*b = byteSize(n << shift)
	return nil
}
