// Jobrunner is a small service that runs each script in a directory until it has succeeded once.
//
//	go run ./examples/jobrunner DIR
//
// Its jobs outlive it. Kill it at any moment and start it again: it takes back the jobs that are
// still at work, skips those that have succeeded, and never has two tries of one job running.
// INT or TERM stops the jobs. HUP ends only the service, as for an upgrade.
//
// A job's output is in `fencepost attempt logs --store DIR/.fencepost NAME`.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/fencepost/fencepost/attempt"
)

// A service runs the jobs of one directory.
type service struct {
	dir     string
	tries   int
	timeout time.Duration
	store   *attempt.Store
}

// These are the two reasons for which the service ends early.
var (
	errStop  = errors.New("the service was told to stop its jobs")
	errLeave = errors.New("the service was told to leave its jobs running")
)

func main() {
	var s service
	flag.IntVar(&s.tries, "tries", 3, "how often to try each job")
	flag.DurationVar(&s.timeout, "timeout", time.Hour, "how long one try may take")
	flag.Parse()
	if s.dir = flag.Arg(0); flag.NArg() != 1 || s.tries < 1 {
		fmt.Fprintln(os.Stderr, "usage: jobrunner [-tries N] [-timeout D] DIR")
		os.Exit(2)
	}

	// The library installs no signal handler, and the jobs do not get this program's Ctrl-C.
	ctx, end := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	go func() {
		if <-signals == syscall.SIGHUP {
			end(errLeave)
		}
		end(errStop)
	}()
	if err := s.runAll(ctx); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// runAll looks after the *.sh files of the directory side by side.
func (s *service) runAll(ctx context.Context) error {
	entries, err := os.ReadDir(s.dir)
	if err != nil {
		return err
	}
	if s.store, err = attempt.Open(filepath.Join(s.dir, ".fencepost")); err != nil {
		return err
	}
	errs := make([]error, len(entries))
	var wg sync.WaitGroup
	for i, entry := range entries {
		if name, ok := strings.CutSuffix(entry.Name(), ".sh"); ok {
			wg.Go(func() { errs[i] = s.run(ctx, name) })
		}
	}
	wg.Wait()
	return errors.Join(errs...)
}

// run sees one job through its tries. The first may be one that an earlier service has started.
func (s *service) run(ctx context.Context, name string) error {
	job, err := s.store.Attach(ctx, name)
	if err == nil && job.Report().State == attempt.StateOpen {
		slog.Info("took back", "job", name, "epoch", job.Report().Epoch)
	} else if err == nil || errors.Is(err, fs.ErrNotExist) {
		job, err = s.start(ctx, name)
	}
	for try := 1; err == nil; try++ {
		err = follow(ctx, job)
		// Any error but ErrFailed needs an operator, as when nothing can be proven.
		if !errors.Is(err, attempt.ErrFailed) || try == s.tries || ctx.Err() != nil {
			return err
		}
		slog.Warn("trying again", "job", name, "error", err)
		job, err = s.start(ctx, name)
	}
	return err
}

func (s *service) start(ctx context.Context, name string) (*attempt.Job, error) {
	cmd := exec.Command("sh", "./"+name+".sh")
	cmd.Dir = s.dir
	// The job's keeper enforces the timeout and writes the log, so both outlast this program.
	// The end of ctx would stop a job that has only just begun, even if the service is told to leave it.
	return s.store.Start(context.WithoutCancel(ctx), name, cmd, attempt.Options{Once: true, Timeout: s.timeout, Log: true, Logger: slog.Default()})
}

// follow waits for one try, unless the service ends first.
func follow(ctx context.Context, job *attempt.Job) error {
	report, err := job.Wait(ctx)
	switch {
	case err == nil:
		slog.Info("done", "job", report.RunID, "epoch", report.Epoch, "skipped", report.Skipped)
	case errors.Is(context.Cause(ctx), errLeave):
		job.Detach()
		return nil
	case errors.Is(context.Cause(ctx), errStop):
		if err := job.Stop(context.Background()); err != nil {
			return err
		}
		_, err = job.Wait(context.Background())
	}
	return err
}
