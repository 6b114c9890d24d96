package attempt

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/fencepost/fencepost/attemptfence"
	"github.com/fencepost/fencepost/internal/attempt/head"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attemptid"
	"github.com/fencepost/fencepost/internal/childproc"
	"github.com/fencepost/fencepost/internal/keeper"
	"github.com/fencepost/fencepost/internal/pin"
	"github.com/fencepost/fencepost/internal/sys/dirsync"
	"github.com/fencepost/fencepost/internal/sys/realpath"
)

// errOvertaken means that a rival got ahead of an attempt before its command started.
var errOvertaken = errors.New("a rival overtook this attempt")

// Run recovers the last attempt of a run, and then runs cmd as the next. It returns once
// the command and all that it started are gone. A run id has up to 128 letters, digits,
// dots, dashes and underscores; an empty one stands for a new run with a random id.
//
// A nil error means that the attempt finished with 0, and is proven unable to write again.
// If the last attempt is in the way, nothing is started, the report is that attempt's, and
// the error matches [ErrHeld] or [ErrUnresolved]. Once an attempt has begun, the report is
// its own, and any error is an [*ExitError].
//
// If ctx ends, Run stops the command's processes, settles the attempt as interrupted, and
// returns an error that also matches ctx.Err(). If this program is killed instead, the
// command goes on, and its attempt stays held until its last process has ended.
//
// With Options.Retries, the report and the error are those of the last try. Nothing is
// retried after a signal from Options.Signals, the end of ctx, a stream's failure, or another
// process's Kill, and a retry stops nobody else's attempt. Each try reads Stdin from where the first began,
// so that must be a file or an [io.Seeker]. If Stdin is a pipe, the retries end once a try
// has read from it. They also end once a try has used a pipe or a file with input in it that is
// in ExtraFiles, or that the command inherits. Before each retry, a regular file that the command
// was given for writing is cut back to where the first try began, unless it is in append mode or
// is also Stderr. If another process opens and writes it during the pause, the retries end. Any other
// output gets what every try writes.
//
// cmd is only a description: Run does not start or change it, and it can be used again.
// Path, Args, Dir, Env, Stdin, Stdout, Stderr and ExtraFiles mean what they do in package
// exec, and any other setting is refused with [ErrInvalidInput]. If Path is empty, Args[0]
// is looked up as a shell would, and the attempt finishes with 127 if it is not found. If
// Stdin cannot be read or an output cannot be written, the attempt is interrupted. A stream
// that is not an [*os.File] breaks if this program dies, and then the attempt is interrupted
// too, unless that is an output and Options.Log has a copy.
// Run waits for each Write to an output, whatever ctx does.
//
// The command also gets FENCEPOST_RUN_ID, FENCEPOST_EPOCH, FENCEPOST_WORKSPACE, which is
// its private directory, and FENCEPOST_FENCE, which is for [Join]. With Options.Publish it
// gets FENCEPOST_OUTPUT, and a nil error also means that the output is published.
func (s *Store) Run(ctx context.Context, runID string, cmd *exec.Cmd, opts Options) (Report, error) {
	c, err := s.newCall(ctx, opts)
	if err != nil {
		return Report{RunID: runID}, err
	}
	if err := c.checkJobOptions(); err != nil {
		return Report{RunID: runID}, fmt.Errorf("%w: %w", ErrInvalidInput, err)
	}
	if err := c.checkHostOptions(); err != nil {
		return Report{RunID: runID}, err
	}
	if c.Retries > 0 && cmd != nil {
		return c.runWithRetries(ctx, runID, cmd)
	}
	return c.runOnce(ctx, runID, cmd, nil, nil)
}

// runOnce is Run without retries. failed is the attempt that it retries, if there is one,
// and outputs are the files that this may have written to.
func (c call) runOnce(ctx context.Context, runID string, cmd *exec.Cmd, failed *Report, outputs markedOutputs) (Report, error) {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	j, err := c.newJob(cmd, abort)
	if err != nil {
		return Report{RunID: runID}, err
	}
	defer j.streams.finish()
	j.retried, j.outputs = failed, outputs

	const mostTries = 1000
	for range mostTries {
		if r, err := j.tryNextEpoch(ctx, runID); !errors.Is(err, errOvertaken) {
			return r, err
		}
	}
	return Report{RunID: runID}, fmt.Errorf("%w %d times in a row; try again with fewer rivals", errOvertaken, mostTries)
}

// A job is a call of Run, with its command ready to start.
type job struct {
	call
	command keeper.Command
	streams *streams
	// retried is the failed attempt of the same call that this one follows, or nil.
	retried *Report
	outputs markedOutputs
	// follows is the head that the attempt is to replace, in a shared store.
	follows head.Entry
}

func (c call) newJob(cmd *exec.Cmd, abort func(error)) (j job, err error) {
	if c.Timeout < 0 && c.Timeout != None {
		return j, fmt.Errorf("%w: the timeout is %v", ErrInvalidInput, c.Timeout)
	}
	ownRoot := c.WorkspaceRoot == ""
	if c, err = c.planPublication(); err != nil {
		return j, err
	}
	if c.WorkspaceRoot, err = c.workspaceRoot(); err != nil {
		return j, fmt.Errorf("%w: workspace root: %w", ErrInvalidInput, err)
	}
	if ownRoot {
		pin.MakePrivate(c.WorkspaceRoot)
	}
	j.call = c
	if j.command, err = c.describe(cmd); err != nil {
		return j, err
	}
	if j.streams, err = openStreams(cmd, abort); err != nil {
		return j, err
	}
	j.command.Files = j.streams.files
	return j, nil
}

func (c call) workspaceRoot() (string, error) {
	if c.WorkspaceRoot == "" {
		return c.journal.Workspaces(), nil
	}
	root, err := realpath.ExpandHome(c.WorkspaceRoot)
	if err != nil {
		return "", err
	}
	return realpath.Of(root)
}

// tryNextEpoch is Run, but returns errOvertaken if a rival takes that epoch first.
func (j job) tryNextEpoch(ctx context.Context, runID string) (Report, error) {
	id := runID
	if id == "" {
		id = freshID()
	}
	run, err := j.run(id)
	if err == nil {
		err = j.checkPaths(run, j.WorkspaceRoot)
	}
	if err != nil {
		return Report{RunID: runID}, err
	}

	last, err := j.recoverUnlessSignalled(ctx, run)
	switch {
	case err != nil:
		return last, err
	case last.Epoch == 0 && isFresh(runID):
		return last, fmt.Errorf("%w: run id %s was generated, and has no attempt left to follow; choose an id of your own", ErrInvalidInput, id)
	}
	if done, err := j.alreadyDone(ctx, run, last); err != nil || done.Skipped {
		return done, err
	}
	_, uncuttable := j.outputs.toCut()
	if err := cmp.Or(j.checkNotOutdated(ctx, run, last), uncuttable, j.checkRoom(), ctx.Err()); err != nil {
		return Report{RunID: run.ID}, err
	}
	epoch, err := j.prepareEpoch(run, last)
	if err != nil {
		return Report{RunID: run.ID}, fmt.Errorf("start run %s epoch %d: %w", run.ID, epoch, err)
	}
	return j.control(ctx, run, epoch)
}

// recoverUnlessSignalled is recoverLast, but gives up at a signal that would have ended
// the command.
func (c call) recoverUnlessSignalled(ctx context.Context, run journal.Run) (Report, error) {
	if c.Signals == nil {
		return c.recoverLast(ctx, run)
	}
	ctx, cancel := context.WithCancel(ctx)
	fatal := make(chan childproc.Signal, 1)
	go func() {
		defer close(fatal)
		if sig, ok := childproc.AwaitFatal(ctx, c.Signals); ok {
			fatal <- sig
			cancel()
		}
	}()
	last, err := c.recoverLast(ctx, run)
	cancel()
	if sig, ok := <-fatal; ok {
		return last, &ExitError{Status: 128 + int(sig.Number), verdict: errors.Join(fmt.Errorf("nothing was started, because of the signal %q", sig.Number), last.Err()), signalled: true}
	}
	return last, err
}

// checkPaths finds what would stop an attempt half-way, before anything is created.
func (s *Store) checkPaths(run journal.Run, root string) error {
	const maxFencePath, maxRoot = 448, 800
	if err := attemptid.CheckPath(run.Attempt(attemptfence.MaxEpoch).FencePath(), maxFencePath); err != nil {
		return fmt.Errorf("%w: the fence's %w; use another store or a shorter run id", ErrInvalidInput, err)
	}
	err := attemptid.CheckPath(root, maxRoot)
	if err == nil {
		err = pin.CheckDir(root)
	}
	switch {
	case err == nil || errors.Is(err, fs.ErrNotExist):
		return nil
	case root == s.journal.Workspaces():
		return fmt.Errorf("store: %w", err)
	}
	return fmt.Errorf("%w: workspace root: %w", ErrInvalidInput, err)
}

// ensureRoot makes what is missing of a workspace root, durably.
func ensureRoot(root string) error {
	if _, err := os.Lstat(root); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(root)
	if err := ensureRoot(parent); err != nil {
		return err
	}
	if err := os.Mkdir(root, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return dirsync.Sync(parent)
}

// A generated id is used for one Run, and so is safe for gc to forget: nothing
// can start its epoch 1 again.
const freshPrefix, freshBytes = "auto-", 10

func freshID() string {
	var random [freshBytes]byte
	_, _ = rand.Read(random[:]) // It cannot fail.
	return freshPrefix + hex.EncodeToString(random[:])
}

func isFresh(id string) bool {
	digits, ok := strings.CutPrefix(id, freshPrefix)
	random, err := hex.DecodeString(digits)
	return ok && err == nil && len(random) == freshBytes
}
