package service

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/internal/lease/rules"
)

// A Backend keeps leases. A method does what that of lease.Store with the same name
// promises. Its arguments have been validated, and a refused claim is a *HeldError.
type Backend interface {
	TryAcquire(ctx context.Context, resolved rules.Claim) (Lease, error)
	// Acquire calls resolved before each try, since a symbolic link may change during a long wait.
	Acquire(ctx context.Context, resolved func() (rules.Claim, error)) (Lease, error)
	// Find returns a lease that is live or can still be renewed, and otherwise
	// ErrStale.
	Find(ctx context.Context, token rules.Token) (Lease, error)
	// Covers is like Check, but also accepts an expired lease that can still be renewed.
	Covers(ctx context.Context, token rules.Token, keys []rules.Key) error
	Check(ctx context.Context, token rules.Token, keys []rules.Key) error
	Renew(ctx context.Context, token rules.Token, ttl time.Duration) (Lease, error)
	Release(ctx context.Context, token rules.Token) error
	Break(ctx context.Context, broken rules.Breakage) error
	Status(ctx context.Context) (leases []Lease, waiters []rules.Claim, err error)
	Write(ctx context.Context, w Write) (Written, error)
	// History returns a function that returns the events which it has not returned before, oldest
	// first. That does not wait for new ones, and is not safe for concurrent use.
	History(filter Filter) func() ([]Event, error)
	// TreeDirs returns the directories in which this host records the commands that run under
	// the leases, the preferred one first. They need not exist.
	TreeDirs(ctx context.Context) ([]string, error)
	Close() error
}

// A Lease is a grant at the moment it was looked at. Its keys must not be changed.
type Lease struct {
	rules.Claim
	Token rules.Token
	// Left is the time until it expires. It is not positive once it has.
	Left time.Duration
	// Until is when it expires, on this host's boot clock, or 0. A Remote sets it for the tied
	// leases that it holds, because an answer can take so long to arrive that Left is out of date.
	Until time.Duration
	// Seen is the date at which Left was true.
	Seen time.Time
	// Previous is set only on a new grant, whose predecessor died, expired or was broken.
	Previous *Event
}

// ExpiresAt is for display. Setting the date does not move a lease's end.
func (l *Lease) ExpiresAt() time.Time { return l.Seen.Round(0).Add(l.Left) }

// HolderID is an opaque name that tells apart holders which give the same Owner.
func (l *Lease) HolderID() string { return strconv.FormatUint(l.ClientID, 16) }

// A Remote is a Backend that several hosts share. A successor on another host cannot stop an
// earlier holder's work, so a holder has to stop before its lease can run out.
type Remote interface {
	Backend
	// Evict removes a tied lease of another process, for a caller who knows that all
	// of its work has stopped.
	Evict(ctx context.Context, token rules.Token) error
	// EvictTree is Evict for a caller who knows that one tree is gone. It does nothing unless the store
	// itself says that the lease is that tree's, since a restored store gives tokens out again.
	EvictTree(ctx context.Context, token rules.Token, tree proctree.Marks) error
	// ImportTrees copies into dirs, which are those of TreeDirs, the records of the trees that this
	// host's other users have left behind.
	ImportTrees(ctx context.Context, dirs []string) error
	// NeverCompacted reports whether the store still has every write that was ever made to it.
	NeverCompacted(ctx context.Context) (bool, error)
}

// An Event is something that happened to a lease, with its date.
type Event struct {
	rules.Event
	Date time.Time
}

// Warning returns the message for a new holder whose lease has this event as its Previous, or ""
// for nil. It quotes what others wrote, so it is safe to show on a terminal.
func (e *Event) Warning() string {
	if e == nil {
		return ""
	}
	how := "expired"
	switch e.Kind {
	case rules.Died:
		how = "ended when its process died or the machine restarted"
	case rules.Broken:
		how = "was broken by " + Who(e.Breakage.By, e.Breakage.Why)
	}
	return fmt.Sprintf("the previous lease on %s, held by %s, %s; its work may be half done", List(e.Keys), Who(e.Owner, e.Why), how)
}

// A Filter picks leases. Its zero value picks all.
type Filter struct {
	// Holder, if set, must be the lease's.
	Holder string
	// Keys, if there are any, must overlap one of the lease's.
	Keys []rules.Key
}

// Picks reports whether a lease on scope passes the filter.
func (f Filter) Picks(scope rules.Scope) bool {
	return (f.Holder == "" || f.Holder == scope.Holder) && (len(f.Keys) == 0 || scope.Overlaps(f.Keys...))
}

// NoFile stands for the SHA-256 of a file that does not exist.
const NoFile = "none"

// A Write asks for a file to be replaced.
type Write struct {
	Token rules.Token
	// Root, if set, is the directory that Path starts from and must stay in.
	Root, Path string
	Content    io.Reader
	// IfSHA256 is empty, NoFile or a sum in lower case.
	IfSHA256 string
}

// Written describes a file as a Write left it.
type Written struct {
	Path         string
	Bytes        int64
	SHA256       string
	OwnerChanged bool
}

// CheckSHA256 refuses text that is neither a sum nor NoFile, in either case of letters.
func CheckSHA256(text string) error {
	if strings.EqualFold(text, NoFile) || isSHA256(text) {
		return nil
	}
	advice := `give 64 hexadecimal digits, or "none" for a file that must not exist`
	if words := strings.Fields(text); len(words) > 0 && isSHA256(words[0]) {
		advice = "give the 64 digits alone, without the file name or the space that sha256sum prints after them"
	}
	return fmt.Errorf("%w: the hash %.100q is not a SHA-256; %s", ErrInvalidInput, text, advice)
}

func isSHA256(text string) bool {
	sum, err := hex.DecodeString(text)
	return err == nil && len(sum) == sha256.Size
}
