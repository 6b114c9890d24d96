// Package head is what several hosts share of a run. A run's head says which attempt is its
// last, on which host, and whether that has a verdict. It changes only by compare-and-swap.
// The attempt's fence and journal stay on the host that started it, which is its owner.
package head

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attemptid"
	"github.com/fencepost/fencepost/internal/childproc/drain"
)

const (
	format = "attempt-head/1"
	// renewedFormat is that of an open attempt whose renewals are stored beside it. A version
	// that does not look for them must not read it, or it would take the attempt to have expired.
	renewedFormat = "attempt-head/2"
)

// A Record is one attempt. Its JSON is a stored format.
type Record struct {
	Epoch int `json:"epoch"`
	// Nonce is that of the attempt's fence. If two hosts prepare the same epoch, it tells which one won.
	Nonce string `json:"nonce"`
	// Machine is the owner's [Machine].
	Machine string        `json:"machine,omitempty"`
	About   journal.About `json:"about"`

	// Expire is 0 unless the owner stops the attempt when it cannot renew this record.
	Expire time.Duration `json:"expireNs,omitempty,string"`
	// RenewedAt is read from the owner's wall clock, which may be wrong. No verdict rests on it.
	RenewedAt time.Time `json:"renewedAt,omitzero"`

	// Verdict is nil while the attempt is open. It is replaced only if it has GivenUp, by an operator.
	Verdict *Verdict `json:"verdict,omitempty"`
}

// A Verdict lets the next attempt start. Its fields are those of an attempt.Report.
type Verdict struct {
	State    string             `json:"state"`
	Proof    string             `json:"proof,omitempty"`
	ExitCode *int               `json:"exitCode,omitempty"`
	Cause    string             `json:"cause,omitempty"`
	Reason   string             `json:"reason,omitempty"`
	Stopped  []journal.Leftover `json:"stopped,omitempty"`
	GivenUp  []drain.Connection `json:"givenUp,omitempty"`
	Accepted bool               `json:"accepted,omitempty"`
	EndedAt  time.Time          `json:"endedAt,omitzero"`
	Usage    *journal.Usage     `json:"usage,omitempty"`
	// At is when the verdict was sent.
	At time.Time `json:"at"`
}

type stored struct {
	Format string `json:"format"`
	Record
}

// Encode returns the value to store.
func (r Record) Encode() (string, error) {
	s := stored{format, r}
	if r.Expire > 0 && r.Verdict == nil {
		s.Format = renewedFormat
	}
	value, err := json.Marshal(s)
	return string(value), err
}

// Decode refuses whatever it cannot fully understand.
func Decode(value []byte) (Record, error) {
	var s stored
	err := json.Unmarshal(value, &s)
	switch {
	case err != nil:
		return Record{}, fmt.Errorf("it is damaged: %w", err)
	case s.Format != format && s.Format != renewedFormat:
		return Record{}, fmt.Errorf("its format %.40q is unknown to this version", s.Format)
	case s.Epoch < 1 || s.Epoch > attemptid.MaxEpoch || len(s.Nonce) != attemptid.NonceLen || s.Expire < 0:
		return Record{}, errors.New("it is damaged: its epoch, nonce or expiry is impossible")
	case s.Verdict != nil && !s.Verdict.understood():
		return Record{}, errors.New("its verdict is unknown to this version")
	}
	return s.Record, nil
}

func (v Verdict) understood() bool {
	return v.State == "finished" && v.ExitCode != nil || slices.Contains([]string{"interrupted", "aborted", "abandoned"}, v.State)
}

// An Entry is a stored Record. For a run that has no head, it has only RunID.
type Entry struct {
	RunID string
	Record
	// Revision is different after every write of the Record, and Renewal after every renewal.
	Revision, Renewal int64
	// Created is the Revision of the key's first write. That of a head is different once its run was forgotten.
	Created int64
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
	// Starts returns what each run remembers of its starts, by its id.
	Starts(ctx context.Context) (map[string]journal.Starts, error)
	// List returns the attempts of a run, or with "" of all runs, as they were at one moment.
	List(ctx context.Context, runID string) ([]Entry, error)
	// Swap replaces the head if that is still old, and returns the head as it is afterwards.
	// If next is a later epoch, old is kept as an earlier attempt. A swap that had to be sent
	// twice may have been made although swapped is false.
	Swap(ctx context.Context, old Entry, next Record) (now Entry, swapped bool, err error)
	// Renew is a Swap that only sets RenewedAt, and writes a few bytes.
	Renew(ctx context.Context, old Entry) (now Entry, renewed bool, err error)
	// Void reads a run's head, and keeps any delayed Swap from beginning the attempt with that nonce.
	Void(ctx context.Context, runID, nonce string) (Entry, error)
	// Remove deletes an entry, unless it has changed.
	Remove(ctx context.Context, e Entry) error
	// Forget deletes all that is stored of the run whose head is e, unless that has changed.
	Forget(ctx context.Context, e Entry) (forgotten bool, err error)

	// Memory returns what is remembered of a run's successes.
	Memory(runID string) journal.Memory
	// MemoryOf is Memory for what was read together with the head e. It keeps no success once that run is forgotten.
	MemoryOf(e Entry) journal.Memory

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
