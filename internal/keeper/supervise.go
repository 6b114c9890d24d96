package keeper

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/fencepost/fencepost/internal/childproc"
	"github.com/fencepost/fencepost/internal/childproc/confine"
	"github.com/fencepost/fencepost/internal/childproc/drain"
	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/internal/childproc/reexec"
	"github.com/fencepost/fencepost/internal/childproc/signals"
)

// A Plan is what a role asks of Supervise, beyond the wrapper's Command.
type Plan struct {
	Env      []string // added to the command's environment
	Writable []string // added to what a sandbox allows
	Share    *os.File // inherited by the command, unless it is nil
	// Leftovers says what becomes of the processes that outlast the command and its Linger.
	Leftovers Leftovers

	// Output, unless it is empty, is a path that the command is to write. See Outcome.OutputCut.
	Output string
	// Check, unless it is empty, is a shell command that judges Output. It runs once the command
	// has succeeded and its tree is gone, with the same environment, directory, confinement and
	// limits. It has no input, and prints to the command's stderr.
	Check string
	// Log, unless it is nil, stands between the command's streams and their readers.
	Log Log

	// Connections, unless it is nil, is given each new state of the drain, on a goroutine of its own.
	// After an error it is called again at the drain's end.
	Connections func(drain.State) error
	// Started, unless it is nil, is called once the command runs, before the wrapper hears of that.
	Started func(pid int)
	// Conclude, unless it is nil, is called once all is known of the command, and before its
	// leftovers are stopped or let go. If it returns an error, the tree is stopped for that reason.
	Conclude func(Outcome) error
}

// A Log passes a command's output on.
type Log interface {
	// CatchUp returns a channel that is closed once all that has been written is delivered.
	CatchUp() <-chan struct{}
	// GiveUp stops waiting for the readers.
	GiveUp()
	// Close completes the log. It may be called again.
	Close()
	// Err returns the first loss of output.
	Err() error
}

// An Outcome is what a keeper has observed of its command.
type Outcome struct {
	// Started is false if the command never ran. Err then says why, and Unfit whether the command
	// itself is at fault, as when it is not found.
	Started, Unfit bool
	// Status is as a shell reports it, or 1 if the keeper could not try the command.
	Status   int
	Signaled bool // the command died of a signal
	// Err is why the keeper stopped the tree, or why the command's status does not count.
	Err error
	// StoppedFromOutside says that another process has begun to stop the tree.
	StoppedFromOutside bool

	// Empty says that no process is known to be left, and ProvenEmpty that none can be.
	Empty, ProvenEmpty bool
	// Unstoppable says that the last try to stop the tree left some of it.
	Unstoppable bool

	// The other fields are filled in only with StopAll.

	// Interrupted is false only if the command exited by itself, and nobody has asked its tree to end.
	Interrupted bool
	// Leftovers are the processes that outlasted their time, and have to be stopped. With ByKind,
	// known helpers are left out, and Unfinished is set if any others remain: without a fixed
	// Linger, the user has not agreed that their work may be cut short.
	Leftovers  []proctree.Process
	Unfinished bool
	// LeftoverFailure is the status of the first leftover that failed unseen by any parent, or 0.
	LeftoverFailure int
	// OutputCut says that the output may be incomplete: a leftover had Plan.Output open for writing
	// at the command's exit, and not every leftover then ended by itself with 0.
	OutputCut bool
	// Checked says that Plan.Check was due, and CheckErr is why it has not passed.
	Checked  bool
	CheckErr error
	// Usage is what the tree has used so far, with that of Plan.Check.
	Usage childproc.Usage
}

// ErrNoOutput is the CheckErr of a command that did not create Plan.Output.
var ErrNoOutput = errors.New("the command did not create its output")

// A supervisor is the state of one call of Supervise.
type supervisor struct {
	k    *Keeper
	plan Plan
	tree *childproc.Tree
	// timeout is nil once it has been acted on.
	timeout <-chan struct{}

	// usedBefore is the usage of the command's tree, once the check's has taken its place.
	usedBefore childproc.Usage

	stopped     error // see Outcome.Err
	unstoppable bool
	logClosed   bool
	// mayKillInit says that we are stopping leftovers ourselves, which may take killing their init.
	// The init's death then does not mean that the command was interrupted.
	mayKillInit bool
	// leftoversSignalled says that what the command left behind was sent a signal that may have
	// killed it, which no exit status would show. leftoversAsked says that the signal was one
	// that asks a process to end.
	leftoversSignalled, leftoversAsked bool
}

// Supervise starts the command, and returns when it is done with the tree. Throughout, it
// forwards signals, and stops the tree at its timeout, on a cancellation and on a loss. The
// tree's servers may still be at work then: see [Keeper.AwaitServers].
func (k *Keeper) Supervise(plan Plan) Outcome {
	s := &supervisor{k: k, plan: plan, timeout: k.deadline.timedOut}
	k.servers.recordWith(plan.Connections)
	if err := s.startCommand(); err != nil {
		if unfit, ok := errors.AsType[*childproc.StartError](err); ok {
			return Outcome{Unfit: true, Status: unfit.Status, Err: err, Empty: true, ProvenEmpty: true}
		}
		return Outcome{Status: 1, Err: err, Empty: true, ProvenEmpty: true}
	}
	s.attend(s.tree.Exited())
	o := Outcome{Started: true, Status: s.tree.Exit().Status, Signaled: s.tree.Exit().Signaled}

	// Nothing is concluded until the leftovers have had their time, and the output has arrived.
	// Should the keeper die meanwhile, work that was still going on must not pass for finished.
	switch plan.Leftovers {
	case StopAll:
		s.judgeLeftovers(&o)
		if plan.Check != "" && o.Status == 0 && !o.Unfinished {
			s.mayKillInit = len(o.Leftovers) > 0
			o.Checked, o.CheckErr = s.check()
		}
		if err := s.deliverOutput(s.tree.IsProvenEmpty()); err != nil && s.stopped == nil {
			s.stopped = outputLost(err)
		}
		o.Interrupted = s.wasInterrupted()
	case KeepDaemons:
		s.endWork()
	case AwaitAll:
	}
	o = s.complete(o)
	if plan.Conclude != nil {
		if err := plan.Conclude(o); err != nil {
			s.stop(err)
		}
	}

	switch {
	case plan.Leftovers == AwaitAll:
		s.awaitProcesses()
	case plan.Leftovers == StopAll && !o.ProvenEmpty:
		s.stopAndAwait()
		// The role has concluded by now, so a failure can only be reported.
		if known := plan.Log != nil && plan.Log.Err() != nil; s.deliverOutput(true) != nil && !known {
			k.Warn(plan.Log.Err().Error())
		}
	case plan.Leftovers == KeepDaemons && s.stopped == nil:
		s.tree.Leave()
	}
	return s.complete(o)
}

// complete fills in the fields that can change until the end.
func (s *supervisor) complete(o Outcome) Outcome {
	o.Err, o.Unstoppable, o.StoppedFromOutside = s.stopped, s.unstoppable, proctree.StoppedFromOutside()
	// A tree that empties just now may have written output that has not been delivered.
	o.Empty, o.ProvenEmpty = s.tree.IsEmpty(), s.tree.IsProvenEmpty() && (s.plan.Log == nil || s.logClosed)
	if s.plan.Leftovers == StopAll {
		o.Usage = s.usedBefore.Plus(s.tree.Usage())
	}
	return o
}

func (s *supervisor) startCommand() error {
	k := s.k
	signals.AwaitCaught()
	if err := k.Starting.Err(); err != nil {
		return err
	}
	enforceLimits, err := k.beginLimits()
	if err != nil {
		return err
	}
	if err := s.start(k.settings.Program, k.Streams); err != nil {
		return err
	}
	enforceLimits()
	for _, stream := range k.Streams {
		if stream != k.Streams[stderr] || s.plan.Check == "" {
			reexec.ReleasePipe(stream)
		}
	}
	if s.plan.Started != nil {
		s.plan.Started(s.tree.Pid())
	}
	k.link.send(report{Started: &started{s.tree.Pid(), k.tether()}})
	return nil
}

// stderr is an index into Streams.
const stderr = 2

// start starts p, confined as the wrapper wants, and makes it the tree that the keeper supervises.
func (s *supervisor) start(p childproc.Program, streams childproc.Streams) (err error) {
	k := s.k
	p.Env, p.Credential = childproc.WithVariables(slices.Clone(p.Env), s.plan.Env), k.credential
	if p.Sandbox {
		if k.tempDir == "" {
			if k.tempDir, err = confine.MakeTempDir(k.Marks, k.credential); err != nil {
				return fmt.Errorf("make the sandbox's temporary directory: %w", err)
			}
		}
		p.Writable = slices.Concat(p.Writable, s.plan.Writable, []string{k.tempDir})
		p.Env = childproc.WithVariables(p.Env, []string{"TMPDIR=" + k.tempDir})
	}
	if err := k.setKernelTimer(+1); err != nil {
		return err
	}
	tree, err := childproc.Start(childproc.Command{Program: p, Streams: streams, Share: s.plan.Share, Marks: k.Marks, Namespace: k.namespace})
	if err != nil {
		_ = k.setKernelTimer(-1)
		return err
	}
	if k.namespace != nil {
		k.namespace = nil // it ends with the tree
		go func() {
			<-tree.Empty()
			_ = k.setKernelTimer(-1)
		}()
	}
	if s.plan.Leftovers == StopAll {
		tree.Meter()
	}
	s.tree = tree
	k.tree.Store(tree)
	return nil
}

// attend looks after the tree until done is closed.
func (s *supervisor) attend(done <-chan struct{}) {
	for !closed(done) {
		s.attendOnce(done, nil)
	}
}

// attendOnce waits for one event and acts on it. It also returns when done is closed or enough fires.
func (s *supervisor) attendOnce(done <-chan struct{}, enough <-chan time.Time) {
	select {
	case <-done:
	case <-enough:
	case sig := <-s.k.signals:
		s.forward(sig)
	case <-s.k.cancelled:
		s.stop(context.Canceled)
	case <-s.timeout:
		s.timeout = nil
		s.stop(timedOut(s.k.settings.Timeout))
	case err := <-s.k.lost:
		s.stop(err)
	}
}

func (s *supervisor) forward(sig signals.Signal) {
	// Leftovers may have got the signal directly, and have died of it already.
	outlived := s.tree.WasOutlived() // This is asked first, since the signal itself may end the command.
	if !sig.Fatal() {
		s.tree.Forward(sig)
	} else if s.k.forwardAfterCopy(s.tree, sig) || outlived || sig.FromTerminal && s.tree.WasOutlived() {
		s.leftoversSignalled = true
		s.leftoversAsked = s.leftoversAsked || sig.AsksToEnd()
	}
}

// stop ends the tree: TERM, the grace, KILL. Whatever makes a keeper stop its tree, and whatever
// the role, it happens here. why, unless it is nil, becomes the Outcome's Err.
func (s *supervisor) stop(why error) {
	if why != nil && !errors.Is(s.stopped, ErrLost) {
		s.stopped = why
	}
	s.k.stopping.Store(true)
	err := s.tree.Stop(s.k.graceNow(), s.k.copier())
	if s.unstoppable = err != nil; s.unstoppable {
		s.k.Warn(err.Error() + "; end what is left yourself")
	}
}

// awaitProcesses returns once the tree is gone. Nested keepers that a stop has left to wait for
// their servers do not count.
func (s *supervisor) awaitProcesses() {
	for !s.tree.IsEmpty() && (!s.k.stopping.Load() || !proctree.OnlyDraining(s.tree.Leftovers())) {
		s.attendOnce(s.tree.Empty(), time.After(time.Second))
	}
}

// stopAndAwait goes on waiting even if some of the tree cannot be stopped.
func (s *supervisor) stopAndAwait() {
	s.stop(nil)
	s.awaitProcesses()
}

// wasInterrupted is false only if the command exited by itself, and nobody has asked its tree to
// end. The signals that have arrived so far do not tell:
//
//  1. A service manager sends TERM to the wrapper, the keeper and the command.
//  2. The command traps it, and exits with 0 and its work half done.
//  3. The keeper sees that exit before either Go program has handled its signal.
//
// So both first handle every signal that has been sent to them.
func (s *supervisor) wasInterrupted() bool {
	k := s.k
	lostNamespace := s.tree.Aftermath().InitWasKilled && !s.mayKillInit
	if s.stopped != nil || s.tree.Exit().Signaled || s.leftoversSignalled || lostNamespace || proctree.StoppedFromOutside() {
		return true
	}
	if k.askedToEnd.Err() == nil {
		k.flushSignals()
	}
	if k.askedToEnd.Err() == nil {
		return false
	}
	if len(k.cancelled) > 0 {
		s.stopped = context.Canceled // too late to act on, but the caller must still hear why
	}
	return true
}

// check runs Plan.Check, unless the command turns out to have been interrupted.
func (s *supervisor) check() (due bool, err error) {
	if s.stopAndAwait(); s.wasInterrupted() {
		return false, nil
	}
	if !s.tree.IsEmpty() {
		return true, errors.New("it cannot be checked while a server is at work for a nested command")
	}
	if _, err := os.Lstat(s.plan.Output); err != nil {
		return true, ErrNoOutput
	}
	if err := s.startCheck(); err != nil {
		return true, fmt.Errorf("its check cannot be started: %w", err)
	}
	s.attend(s.tree.Exited())
	if status := s.tree.Exit().Status; status != 0 {
		err = fmt.Errorf("its check failed with status %d", status)
	}
	s.mayKillInit = true // Only the check's own status counts.
	s.stopAndAwait()
	return true, err
}

func (s *supervisor) startCheck() error {
	k := s.k
	null, err := os.Open(os.DevNull)
	if err != nil {
		return err
	}
	defer func() { _ = null.Close() }()
	defer reexec.ReleasePipe(k.Streams[stderr])
	used := s.tree.Usage()
	k.Marks.RemoveCgroup() // Some kernels kill a process that starts in a group which was once killed.
	if k.Marks.Isolated {
		if k.namespace, err = childproc.NewNamespace(k.Marks, k.credential); err != nil {
			return err
		}
	}
	p := k.settings.Program
	p.Path, p.Args, p.OwnGroup = "/bin/sh", []string{"sh", "-c", s.plan.Check}, true
	if err = s.start(p, childproc.Streams{null, k.Streams[stderr], k.Streams[stderr]}); err == nil {
		s.usedBefore = used
	}
	return err
}

// deliverOutput waits for the Log's readers to take what the tree has written, and returns the
// first loss of output. A reader may never take it, so the wait ends shortly after the timeout or
// a request to end. last says that no process is left to write more.
func (s *supervisor) deliverOutput(last bool) error {
	log := s.plan.Log
	if log == nil {
		return nil
	}
	delivered := log.CatchUp()
	if s.stopped == nil {
		select {
		case <-delivered:
		case <-s.k.askedToEnd.Done():
		case <-s.timeout:
			if !closed(delivered) {
				s.stopped = timedOut(s.k.settings.Timeout)
			}
		}
	}
	select {
	case <-delivered:
	case <-time.After(flushWait):
		log.GiveUp()
	}
	if s.logClosed = last; last {
		log.Close()
	}
	return log.Err()
}
