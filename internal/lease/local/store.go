// Package local keeps leases in a directory that the processes of one machine share, with no
// daemon. Each process appends its requests to a log (package leaselog), and replays the log
// through package rules to learn what they did. This package adds what the rules cannot know: which
// holders have died, whether the machine has restarted, and how to wait, write a file and keep
// history. docs/formats.md describes the files.
package local

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/fencepost/fencepost/internal/lease/leaselog"
	"github.com/fencepost/fencepost/internal/lease/presence"
	"github.com/fencepost/fencepost/internal/lease/resolve"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/lease/wire"
)

// A Store is the [service.Backend] for a directory. It is safe for concurrent use, and any number
// of processes may open the same directory.
type Store struct {
	dir  string
	live presence.Dir

	mu       sync.Mutex
	closed   bool
	log      *leaselog.Log[rules.Result]
	state    *rules.State  // as of the last refresh or append
	now      time.Duration // likewise
	replayed machine       // what state points to, unless the log is from an earlier boot
	record   wire.Writer
	clientID uint64             // names this Store in the log, and names its lock file
	lockFile *presence.LockFile // locked by the first tied claim or wait
	waker    *presence.Waker    // kept from one wait for the next
	wakers   int                // in use by waits
	waits    map[uint64]*wait   // by place

	bootChecker bootChecker
}

// A machine adapts the rules to the log's interface.
type machine struct {
	rules.State
	// These two are a cache for [Store.previous]. The first grant in each segment fills them in.
	unfinished *unfinishedList
	started    time.Time
}

func (m *machine) Restore(snapshot string, now time.Duration) error {
	m.unfinished = nil
	return m.State.Restore(snapshot, now)
}

func (m *machine) Apply(payload []byte, now time.Duration, tokens *leaselog.Counter) (rules.Result, error) {
	return m.State.Apply(payload, now, tokens)
}

// New returns the back end for dir. Tests give it a log on another clock or disk.
func New(dir string, config leaselog.Config) *Store {
	s := &Store{dir: dir, live: presence.Dir(filepath.Join(dir, "live")), clientID: presence.NewID(), waits: map[uint64]*wait{}}
	s.lockFile = s.live.LockFile(s.clientID)
	s.bootChecker = bootChecker{store: s, clock: config.Clock}
	config.BootChecker, config.Replacing = &s.bootChecker, s.keepHistory
	s.log, s.state = leaselog.New(config, &s.replayed), &s.replayed.State
	return s
}

// Close implements [service.Backend].
func (s *Store) Close() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	if s.lockFile.Locked() {
		s.releaseTied()
		err = s.reap(s.clientID)
		// If reap failed, leave the file behind. Once it is unlocked, it shows others that the
		// leases have ended.
		s.lockFile.Close(err == nil)
	}
	if s.waker != nil {
		s.waker.Close()
	}
	for _, w := range s.waits {
		w.wake()
	}
	s.log.Close()
	s.closed = true
	return err
}

// Status implements [service.Backend].
func (s *Store) Status(context.Context) (leases []service.Lease, waiters []rules.Claim, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.refresh(); err != nil {
		return nil, nil, err
	}
	lifeOf := s.holderProbe()
	for _, g := range s.state.Grants {
		if life := lifeOf(g); life == presence.Alive || life == presence.Unknown && g.Live(s.now) {
			leases = append(leases, s.describe(g))
		}
	}
	for _, p := range s.stillWaiting(s.state.Places()) {
		waiters = append(waiters, p.Claim)
	}
	return leases, waiters, nil
}

// TreeDirs implements [service.Backend].
func (s *Store) TreeDirs(context.Context) ([]string, error) { return []string{s.dir}, nil }

// The methods below need s.mu.

// refresh reads what others have appended to the log.
func (s *Store) refresh() error {
	if s.closed {
		return service.ErrClosed
	}
	return s.caughtUp(s.log.Refresh())
}

// append logs a record and returns what it did. It may fail after the record took effect.
func (s *Store) append(o *rules.Op) (rules.Result, error) {
	if s.closed {
		return rules.Result{}, service.ErrClosed
	}
	if o.Kind == rules.OpBreak || o.Kind == rules.OpDied {
		// Start a new segment, so that restoring an earlier copy of the log cannot bring back a
		// lease that was taken from its holder.
		s.log.Outdate()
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

// caughtUp updates s.state and s.now after the log has been read, and passes err on. A log from
// before a restart has no leases that count.
func (s *Store) caughtUp(err error) error {
	s.state, s.now = &s.replayed.State, s.log.Now()
	if s.log.Rebooted() {
		s.state = new(rules.State)
	}
	return err
}

func (s *Store) describe(g *rules.Grant) service.Lease {
	return service.Lease{Claim: g.Claim, Token: g.Token, Left: g.Expires - s.now, Seen: time.Now()}
}

func (s *Store) heldError(holders []*rules.Grant, waiters []*rules.Place) *service.HeldError {
	var e service.HeldError
	for _, g := range holders {
		e.Holders = append(e.Holders, s.describe(g))
	}
	for _, p := range waiters {
		e.Waiters = append(e.Waiters, p.Claim)
	}
	return &e
}

// key resolves the store's own path. The result is never cached, because if the project is moved
// and a link is left in its place, the log is still found, but every file has a new name.
func (s *Store) key() (rules.Key, error) {
	key, err := resolve.Path(s.dir)
	if err != nil {
		return key, fmt.Errorf("locate the store: %w", err)
	}
	return key, nil
}

// pathHashFor returns the hash of the store's path as this process sees it, or 0 if there is no
// file among keys.
func (s *Store) pathHashFor(keys []rules.Key) (uint64, error) {
	if !slices.ContainsFunc(keys, func(key rules.Key) bool { return key.Kind == rules.KindFile }) {
		return 0, nil
	}
	store, err := s.key()
	return rules.HashStorePath(store), err
}
