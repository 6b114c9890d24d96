package journal

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/fencepost/fencepost/internal/pin"
	"github.com/fencepost/fencepost/internal/sys/dirsync"
)

// ErrGone means that an attempt's directory does not exist.
var ErrGone = errors.New("it is missing")

// An Attempt is the directory of one epoch.
type Attempt struct {
	RunID string
	Epoch int
	Dir   string
}

func (a Attempt) fenceDir() string { return filepath.Join(a.Dir, "fence") }

// FencePath is where the attempt's fence belongs, in a directory of its own.
func (a Attempt) FencePath() string { return filepath.Join(a.fenceDir(), "fence.sqlite") }

// Publish writes a record, whole and durable. It returns ErrTaken if one of that
// kind exists.
func (a Attempt) Publish(r record) error { return publish(a, r, os.Link) }

// PublishBesideTree is Publish for when the attempt's processes may still run. On a full volume it
// frees no spare file (see room.go), since those processes would fill the room.
func (a Attempt) PublishBesideTree(exit Exit) error {
	if err := placeRecord(a, exit, os.Link); err != nil {
		return err
	}
	return a.Sync()
}

// Confirm replaces an Exit that has ToConfirm. Only the controller may call it, and only while it has
// its hold: the fence cannot close until then, so no proof can rest on the record that is replaced.
func (a Attempt) Confirm(exit Exit) error { return publish(a, exit, os.Rename) }

// Sync makes every record that has been read durable. Their writer may have died
// between publishing one and its own sync.
func (a Attempt) Sync() error { return dirsync.Sync(a.Dir) }

// SyncEpoch makes the attempt's directory itself durable. A controller does that
// before it records anything, so only one that was aborted can have left it undone.
func (a Attempt) SyncEpoch() error { return dirsync.Sync(filepath.Dir(a.Dir)) }

// WasStopped reports whether a reconciler has written the exit record in order to stop the attempt.
// It is meant for before the command starts.
func (a Attempt) WasStopped() bool {
	exit, _ := load[Exit](a)
	return exit != nil && exit.Status == nil
}

// Records are an attempt's records. One that does not exist is nil.
type Records struct {
	Identity  *Identity
	Workspace *Workspace
	Exit      *Exit
	Drained   *Drained
	Proof     *Proof
	Abandoned *Abandoned
	Purged    *Purged

	Connections *Connections
	Missed      *Missed
	Swept       *Swept
}

// Setup returns nil if no fence is on record.
func (r Records) Setup() *Setup {
	switch {
	case r.Identity != nil:
		return r.Identity.Setup
	case r.Workspace != nil:
		return &r.Workspace.Setup
	}
	return nil
}

// NoFence stands for the nonce of an attempt that was aborted before it had a fence.
const NoFence = "none"

// Nonce returns that of the attempt's fence, or NoFence.
func (r Records) Nonce() string {
	if setup := r.Setup(); setup != nil {
		return setup.Fence.Nonce()
	}
	return NoFence
}

// TreeDrained reports whether the keeper saw the end of the whole tree.
func (r Records) TreeDrained() bool { return r.Drained != nil || r.Exit != nil && r.Exit.Drained }

// IsPublishing reports whether the proof is one that starts a publication.
func (r Records) IsPublishing() bool {
	proof, setup := r.Proof, r.Setup()
	return proof != nil && proof.State == Publishing && proof.Output != nil && proof.ExitCode != nil &&
		setup != nil && setup.Publish != nil && r.Workspace != nil && r.Exit != nil
}

// SettledAt returns when an attempt that is settled got its verdict.
func (r Records) SettledAt() time.Time {
	if r.Abandoned != nil {
		return r.Abandoned.At
	}
	return r.Proof.At
}

// Read returns the records that can be believed, and a *RecordError if any cannot.
func (a Attempt) Read() (Records, error) {
	// Read the records in the reverse of the order in which they are written. If one is then
	// missing while a later one exists, it was lost, and was not merely written after we looked.
	var r Records
	var errs [10]error
	r.Purged, errs[6] = load[Purged](a)
	r.Abandoned, errs[5] = load[Abandoned](a)
	r.Proof, errs[4] = load[Proof](a)
	r.Connections, errs[7] = load[Connections](a)
	r.Drained, errs[3] = load[Drained](a)
	r.Exit, errs[2] = load[Exit](a)
	r.Workspace, errs[1] = load[Workspace](a)
	r.Identity, errs[0] = load[Identity](a)
	if len(r.Covers()) > 0 { // No other record implies these, so their place in the order is free.
		r.Missed, errs[8] = load[Missed](a)
		r.Swept, errs[9] = load[Swept](a)
	}

	if _, err := os.Lstat(a.Dir); errors.Is(err, fs.ErrNotExist) {
		return Records{}, &RecordError{a.Dir, ErrGone}
	}
	switch err := cmp.Or(errs[:]...); {
	case r.Abandoned != nil:
	case err != nil:
		return r, err
	case r.Identity == nil && (r.Workspace != nil || r.Exit != nil || r.Drained != nil || r.Proof != nil):
		return r, a.lost(Identity{})
	case r.Workspace == nil && (r.Drained != nil || r.Exit != nil && r.Exit.Status != nil):
		return r, a.lost(Workspace{})
	case r.Proof != nil && r.Proof.Nonce != "" && r.Proof.Nonce != r.Nonce():
		// Its writer was frozen while the run was deleted, and begun again.
		r.Proof = nil
		return r, &RecordError{filepath.Join(a.Dir, Proof{}.name()), errors.New("it is about an earlier attempt with the same name")}
	}
	return r, nil
}

func (a Attempt) lost(r record) error {
	return &RecordError{filepath.Join(a.Dir, r.name()), errors.New("it is missing, although later records exist")}
}

// Abandon publishes the decision even if the attempt's directory is gone, or an
// earlier decision is damaged.
func (a Attempt) Abandon(decision Abandoned) error {
	if err := pin.CheckDir(filepath.Dir(a.Dir)); err != nil {
		return err
	}
	_, err := os.Lstat(a.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		err = a.abandonLost(decision)
	} else if err == nil {
		err = a.decide(decision)
	}
	if err != nil {
		return err
	}
	return a.SyncEpoch()
}

// decide publishes the decision, unless a sound one is there.
func (a Attempt) decide(decision Abandoned) error {
	place := os.Link
	if _, err := load[Abandoned](a); err != nil {
		place = os.Rename
	}
	if err := publish(a, decision, place); !errors.Is(err, ErrTaken) {
		return err
	}
	return a.Sync()
}

// abandonLost brings the directory back with the decision in it. An empty one would
// pass for an attempt that never started, and a reconciler would give it a proof.
func (a Attempt) abandonLost(decision Abandoned) error {
	draft := a
	draft.Dir = filepath.Join(filepath.Dir(a.Dir), ".lost-"+filepath.Base(a.Dir))
	if err := ensureDir(draft.Dir); err != nil {
		return err
	}
	if err := draft.decide(decision); err != nil {
		return err
	}
	return os.Rename(draft.Dir, a.Dir)
}

// DiscardFence removes whatever an aborted controller left of its fence, and
// opens none of it. A controller that is still at work calls it again itself.
func (a Attempt) DiscardFence() error {
	if err := removeFlat(a.fenceDir()); !inUse(err) {
		return err
	}
	return nil
}
