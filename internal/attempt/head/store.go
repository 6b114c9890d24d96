package head

import (
	"context"

	"github.com/fencepost/fencepost/internal/attempt/journal"
)

// An Entry is a stored Record. For a run that has no head, it has only RunID.
type Entry struct {
	RunID string
	Record
	// Revision is different after every write of the Record, and Renewal after every renewal.
	Revision, Renewal int64
	// Stored is the Record as it is stored. It tells apart two writes with one Revision, which
	// a restore from a snapshot can bring about.
	Stored string
	// Earlier says that a later attempt has taken this one's place as the head.
	Earlier bool
	// Damage says why the Record cannot be read, if it cannot.
	Damage error
}

// Open reports whether e is an attempt that has no verdict.
func (e Entry) Open() bool { return e.Epoch > 0 && e.Verdict == nil }

// Expirable reports whether e is open, and has to be renewed.
func (e Entry) Expirable() bool { return e.Open() && e.Expire > 0 }

// Same reports whether the head was neither written nor renewed between two looks.
func (e Entry) Same(other Entry) bool {
	return e.Revision == other.Revision && e.Renewal == other.Renewal
}

// A Store keeps heads, and the attempts that were heads before. Every answer is one that all
// hosts agree on. A call that fails may have taken effect, or may still do so.
type Store interface {
	// Read returns a run's head.
	Read(ctx context.Context, runID string) (Entry, error)
	// Earlier returns an attempt that was a run's head. If there is none, it has only RunID.
	Earlier(ctx context.Context, runID string, epoch int) (Entry, error)
	// Heads returns the heads of all runs. Like List, it leaves out their renewals.
	Heads(ctx context.Context) ([]Entry, error)
	// List returns the attempts of a run, or with "" of all runs, as they were at one moment.
	List(ctx context.Context, runID string) ([]Entry, error)
	// Swap replaces the head if that is still old, and returns the head as it is afterwards.
	// If next is a later epoch, old is kept as an earlier attempt. A swap that had to be sent
	// twice may have been made although swapped is false.
	Swap(ctx context.Context, old Entry, next Record) (now Entry, swapped bool, err error)
	// Renew is a Swap that only sets RenewedAt, and writes a few bytes.
	Renew(ctx context.Context, old Entry) (now Entry, renewed bool, err error)
	// Void is Read, after which no swap that is still on its way can begin the attempt with that nonce.
	Void(ctx context.Context, runID, nonce string) (Entry, error)
	// Remove deletes an entry, unless it has changed.
	Remove(ctx context.Context, e Entry) error

	// Memory returns what is remembered of a run's successes.
	Memory(runID string) journal.Memory

	// ID returns the store's random id.
	ID(ctx context.Context) (string, error)
	// ClusterID returns the id that etcd derives from its flags, which two clusters can share.
	ClusterID(ctx context.Context) (uint64, error)
	// Endpoints returns the members as HOST:PORT.
	Endpoints() []string
	// Address lets a keeper reach the same store. It has no secret in it.
	Address() string
	// String names the store in a message.
	String() string
}
