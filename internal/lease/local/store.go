// Package local keeps leases in a directory that the processes of one machine share.
// docs/formats.md describes the files.
package local

import (
	"context"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync"
	"time"

	"github.com/fencepost/fencepost/internal/lease/backend"
	"github.com/fencepost/fencepost/internal/lease/history"
	"github.com/fencepost/fencepost/internal/lease/leaselog"
	"github.com/fencepost/fencepost/internal/lease/presence"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/wire"
)

// A Store is a handle on a directory of leases. It is safe for concurrent use,
// and any number of processes may open the same directory.
type Store struct {
	dir  string
	live presence.Dir

	mu     sync.Mutex
	closed bool
	log    *leaselog.Log[rules.Verdict]
	state  *rules.State  // as of the last refresh or append
	now    time.Duration // likewise
	folded machine       // what state points to, unless the log is from an earlier boot
	record wire.Writer
	holder uint64
	beacon *presence.Beacon // lit by the first tied claim or wait
	bell   *presence.Bell   // kept from one wait for the next
	bells  int              // in use by waits
	waits  map[uint64]*wait // by place

	witness witness
}

var errClosed = fmt.Errorf("the lease store is closed: %w", fs.ErrClosed)

// A machine lets the log fold its records by the rules.
type machine struct {
	rules.State
	// These are for the open segment, and are set by the first grant in it.
	unfinished *history.Unfinished
	started    time.Time
}

func (m *machine) Restore(snapshot string, now time.Duration) error {
	m.unfinished = nil
	return m.State.Restore(snapshot, now)
}

func (m *machine) Apply(payload []byte, now time.Duration, tokens *leaselog.Counter) (rules.Verdict, error) {
	return m.State.Apply(payload, now, tokens)
}

// Open returns the store at dir, which is absolute. It touches no file.
func Open(dir string) *Store { return New(dir, leaselog.System(filepath.Join(dir, "log"))) }

// New is Open for a log on another clock or disk.
func New(dir string, config leaselog.Config) *Store {
	s := &Store{dir: dir, live: presence.Dir(filepath.Join(dir, "live")), holder: presence.NewID()}
	s.beacon = s.live.Beacon(s.holder)
	s.witness = witness{store: s, clock: config.Clock}
	config.Witness, config.Replacing = &s.witness, s.keepHistory
	s.log, s.state = leaselog.New(config, &s.folded), &s.folded.State
	return s
}

// Close implements [backend.Backend].
func (s *Store) Close() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	if s.beacon.Lit() {
		s.releaseTied()
		err = s.bury(s.holder)
		// If the log does not say so, the unlocked file still shows that the leases ended.
		s.beacon.Close(err == nil)
	}
	if s.bell != nil {
		s.bell.Close()
	}
	for _, w := range s.waits {
		w.wake()
	}
	s.log.Close()
	s.closed = true
	return err
}

// Status implements [backend.Backend].
func (s *Store) Status(context.Context) (leases []backend.Lease, waiters []rules.Ask, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.refresh(); err != nil {
		return nil, nil, err
	}
	known := newLives()
	for _, g := range s.state.Grants {
		if life := s.lifeOf(g, known); life == presence.Alive || life == presence.Unknown && g.Live(s.now) {
			leases = append(leases, s.describe(g))
		}
	}
	for _, p := range s.stillWaiting(s.state.Places()) {
		waiters = append(waiters, p.Ask)
	}
	return leases, waiters, nil
}

// TreeDirs implements [backend.Backend].
func (s *Store) TreeDirs(context.Context) ([]string, error) { return []string{s.dir}, nil }

// The methods below need s.mu.

func (s *Store) refresh() error {
	if s.closed {
		return errClosed
	}
	return s.caughtUp(s.log.Refresh())
}

// append logs a record and returns what it did. It may fail after the record took effect.
func (s *Store) append(o *rules.Op) (rules.Verdict, error) {
	if s.closed {
		return rules.Verdict{}, errClosed
	}
	if o.Kind == rules.OpBreak || o.Kind == rules.OpDied {
		s.log.Outdate() // No copy may give back a lease that was taken from its holder.
	}
	s.record = s.record[:0]
	o.Encode(&s.record)
	v, err := s.log.Append(s.record)
	err = s.caughtUp(err)
	if err == nil && v.Outcome == rules.Accepted && o.Kind != rules.OpStay && s.state.HasQueue() {
		s.wakeNext()
	}
	return v, err
}

func (s *Store) caughtUp(err error) error {
	s.state, s.now = &s.folded.State, s.log.Now()
	if s.log.Rebooted() {
		s.state = new(rules.State)
	}
	return err
}

func (s *Store) describe(g *rules.Grant) backend.Lease {
	return backend.Lease{Ask: g.Ask, Token: g.Token, Left: g.Expires - s.now, Seen: time.Now()}
}

func (s *Store) heldError(holders []*rules.Grant, waiters []*rules.Place) *backend.HeldError {
	var e backend.HeldError
	for _, g := range holders {
		e.Holders = append(e.Holders, s.describe(g))
	}
	for _, p := range waiters {
		e.Waiters = append(e.Waiters, p.Ask)
	}
	return &e
}
