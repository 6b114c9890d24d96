package childproc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/fencepost/fencepost/internal/childproc/signals"
	"github.com/fencepost/fencepost/internal/redact"
)

// An Output reads what a command prints. The command starts at the first Read, with
// this process's stdin and stderr. Only its success is an end of file: any other
// end is an error, so part of its output cannot pass for the whole.
type Output struct {
	ctx    context.Context
	args   []string
	cmd    *exec.Cmd
	stdout io.ReadCloser
	end    error
	status int
}

// NewOutput starts nothing yet. If ctx ends, the command is asked to end. The caller
// must call Close.
func NewOutput(ctx context.Context, args []string) *Output { return &Output{ctx: ctx, args: args} }

func (o *Output) Read(p []byte) (int, error) {
	if o.cmd == nil && o.end == nil {
		o.end = o.start()
	}
	if o.end != nil {
		if failure, ok := errors.AsType[*StartError](o.end); ok {
			o.status = failure.Status
		}
		return 0, o.end
	}
	n, err := o.stdout.Read(p)
	if errors.Is(err, io.EOF) {
		o.end = o.wait()
		return n, o.end
	}
	return n, err
}

func (o *Output) start() error {
	path, err := lookPath(o.args[0], SearchPath())
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(o.ctx, path)
	cmd.Args, cmd.Stdin, cmd.Stderr = o.args, os.Stdin, os.Stderr
	cmd.Err = nil // lookPath has decided
	cmd.Cancel = func() error { return askToEnd(cmd.Process) }
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return startError(o.args[0], err)
	}
	o.cmd, o.stdout = cmd, stdout
	return nil
}

func askToEnd(p *os.Process) error {
	if p.Signal(syscall.SIGTERM) != nil { // as on Windows
		return p.Kill()
	}
	return nil
}

func (o *Output) wait() error {
	err := o.cmd.Wait()
	if err == nil {
		// A command that catches Ctrl-C can exit with 0 before our own copy of the signal ends ctx.
		signals.Await()
		return cmp.Or(o.ctx.Err(), io.EOF)
	}
	exit, ok := errors.AsType[*exec.ExitError](err)
	if !ok {
		return err
	}
	o.status = exit.ExitCode()
	if status, ok := exit.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		o.status = 128 + int(status.Signal())
	}
	return fmt.Errorf("%s failed (%w)", redact.Args(o.args[:1])[0], err)
}

// Status returns, as a shell would, the status of a command that Read has reported
// as failed. Otherwise it is 0.
func (o *Output) Status() int { return o.status }

// Close asks a command that is still running to end, and does not wait for it.
func (o *Output) Close() {
	if o.cmd != nil && o.end == nil {
		_ = o.stdout.Close()
		_ = askToEnd(o.cmd.Process)
	}
}

// BlockingWriter returns a writer that waits for a slow reader, even if w's descriptor has been made
// non-blocking. Any process that shares a pipe or a terminal can do that at any time, as Node
// does, and package os then fails with EAGAIN.
func BlockingWriter(w io.Writer) io.Writer { return blockingWriter{w} }

type blockingWriter struct{ to io.Writer }

func (w blockingWriter) Write(p []byte) (total int, err error) {
	for pause := time.Duration(0); ; time.Sleep(pause) {
		n, err := w.to.Write(p[total:])
		if total += n; !errors.Is(err, syscall.EAGAIN) {
			return total, err
		}
		if pause = min(2*pause+50*time.Microsecond, 20*time.Millisecond); n > 0 {
			pause = 0
		}
	}
}
