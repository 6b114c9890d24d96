package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"sync"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/fencepost/fencepost/attempt"
	"github.com/fencepost/fencepost/internal/childproc"
)

// A quiet is the flag --quiet of `attempt run`. It takes the place of stderr, and holds every message
// back until it is known that the run has failed.
type quiet struct {
	on bool

	mu   sync.Mutex
	held bytes.Buffer
	// to is nil until the run has failed.
	to io.Writer
	// log is that of the last try that started. It is opened then, so that it can be printed even if
	// the store is out of reach by the end, or a later run has removed the attempt.
	log    *os.File
	logErr error
}

// quietFlag adds the flag to a command that is otherwise complete.
func (a *app) quietFlag(cmd *cobra.Command, q *quiet, opts *attempt.Options) *cobra.Command {
	cmd.Flags().BoolVar(&q.on, "quiet", false, "like --log, but print nothing for a success or a skip, and the log after a failure")
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !q.on {
			return run(cmd, args)
		}
		stderr := a.stderr
		a.stderr, opts.Log = q, true
		err := run(cmd, args)
		if err != nil { // Signals are no longer caught, so one can end a wait for stderr's reader.
			q.speak(stderr)
		}
		return err
	}
	return cmd
}

// silence leaves the log as the only place for the command's output.
func (q *quiet) silence(program *exec.Cmd, opts *attempt.Options) {
	if !q.on {
		return
	}
	program.Stdout, program.Stderr = nil, nil
	started := opts.OnStart
	opts.OnStart = func(r attempt.Report) {
		q.mu.Lock()
		_ = q.log.Close()
		q.log, q.logErr = os.Open(r.Log)
		q.mu.Unlock()
		started(r)
	}
}

func (q *quiet) Write(p []byte) (int, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.to != nil {
		return q.to.Write(p)
	}
	return q.held.Write(p)
}

// speak prints the log, and then the messages. Later ones pass straight through.
func (q *quiet) speak(stderr io.Writer) {
	signal.Ignore(syscall.SIGPIPE) // A reader that has gone changes no status.
	q.mu.Lock()
	defer q.mu.Unlock()
	q.to = childproc.BlockingWriter(stderr)
	if q.log != nil {
		q.logErr = errors.Join(printLog(stderr, q.copyLog), q.log.Close())
	}
	if q.logErr != nil {
		(&app{stderr: q.to}).Warn(fmt.Sprintf("cannot print the log: %v", q.logErr))
	}
	_, _ = q.held.WriteTo(q.to)
}

// copyLog ends the log's last line if the command did not.
func (q *quiet) copyLog(w io.Writer) error {
	size, err := io.Copy(w, q.log)
	last := []byte{'\n'}
	if _, _ = q.log.ReadAt(last, size-1); err == nil && last[0] != '\n' {
		_, err = io.WriteString(w, "\n")
	}
	return err
}
