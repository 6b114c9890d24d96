// Package renewloop keeps a lease renewed, and says when it is lost. A store that fails or hangs
// counts as a loss once the lease could have run out. It also renews an attempt on etcd that can
// expire.
package renewloop

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fencepost/fencepost/internal/sys/bootclock"
)

const (
	// These bound how late a loop notices a break or a release.
	longestPause       = 200 * time.Millisecond
	longestRemotePause = time.Second
	// A call to the store gets at least leastTicks ticks to return, however little is left of the
	// lease. Ticks are counted, and not timed, because a process that was frozen misses them. Its
	// store has not hung then, and a tied lease may have survived.
	tick       = 50 * time.Millisecond
	leastTicks = 20
)

// LeastRemoteTTL is the shortest lease under which a command may run in a remote store. A
// tenth of it must be enough for a wrapper to end the tree of a keeper that is lost.
const LeastRemoteTTL = 3 * time.Second

// ErrHung means that a call to the store had not returned when the lease could run out.
var ErrHung = errors.New("the store does not answer")

// clock keeps running while the machine sleeps, as leases do. Go's timers stand still.
var clock = sync.OnceValue(bootclock.System)

// A Term is how long a lease has, at the moment it was looked at.
type Term struct {
	TTL, Left time.Duration
	// Until, unless it is 0, is when the lease ends on the boot clock. The holder then goes by
	// that, and not by Left, to stop in time.
	Until time.Duration
}

// A Lease is what a Loop renews.
type Lease struct {
	// Find and Renew return an error that matches Stale once the lease has ended.
	Find, Renew func() (Term, error)
	Stale       error
	// Name identifies the lease in messages, after the text of Stale.
	Name string
	// Remote says that a successor may be on another host, and cannot stop the holder.
	Remote bool
}

// A Holder is whoever works under a lease. Any field may be left out.
type Holder struct {
	// While Paused is true, the lease is only watched.
	Paused func() bool
	// Lost is called once if the lease is lost, with an error that matches Lease.Stale.
	Lost func(error)
	// MustStopBy is called at the start, and whenever that time changes, with the time on the
	// boot clock after which another holder may be at work. It must not block.
	MustStopBy func(time.Duration)
	// Grace is how long the holder needs to stop. In a remote store, Lost is called that long
	// before the MustStopBy time, but at most a third of the TTL before it.
	Grace time.Duration
}

// A Loop keeps one lease renewed.
type Loop struct {
	lease  Lease
	holder Holder

	mu        sync.Mutex
	ttl       time.Duration
	safeUntil time.Duration // by clock; the lease cannot expire before this
	hung      atomic.Bool

	quit, done chan struct{}
	loss       error // set before done is closed
}

// Start renews a lease until Stop is called. term must be fresh from the store.
func Start(lease Lease, term Term, holder Holder) *Loop {
	l := &Loop{lease: lease, holder: holder, quit: make(chan struct{}), done: make(chan struct{})}
	l.note(clock().Now(), term)
	go func() {
		defer close(l.done)
		l.loss = l.run()
		if l.loss != nil && holder.Lost != nil {
			holder.Lost(l.loss)
		}
	}()
	return l
}

// Stop ends the renewals, and returns why the lease was lost, if it was.
func (l *Loop) Stop() error {
	close(l.quit)
	<-l.done
	return l.loss
}

// Confirm returns nil if the lease is current, or only ran out and could be renewed.
func (l *Loop) Confirm() error {
	return l.Bounded(func() error { return l.renewIfDue(false) })
}

// Bounded returns what call returns, or ErrHung if the lease could run out first. The call then
// goes on in the background. After one ErrHung, every later call gets ErrHung at once.
func (l *Loop) Bounded(call func() error) error { return l.within(leastTicks, call) }

// within is Bounded for a call that gets at least that many ticks.
func (l *Loop) within(least int, call func() error) error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for ticks := 1; !l.hung.Load(); ticks++ {
		select {
		case err := <-result:
			return err
		case <-ticker.C:
		}
		if ticks >= least && l.endsWithin(tick) {
			l.hung.Store(true)
		}
	}
	return ErrHung
}

// Hung reports whether Bounded has given up on a call.
func (l *Loop) Hung() bool { return l.hung.Load() }

func (l *Loop) run() error {
	least := leastTicks
	if l.lease.Remote {
		least = 1 // a successor does not wait for us
	}
	for {
		select {
		case <-l.quit:
			return nil
		case <-time.After(l.pause()):
		}
		paused := l.holder.Paused != nil && l.holder.Paused()
		switch err := l.within(least, func() error { return l.renewIfDue(paused) }); {
		case err == nil && l.lease.Remote && l.endsWithin(l.pause()):
			return fmt.Errorf("%w %s: its lease is about to run out, since its holder was suspended or its store is slow", l.lease.Stale, l.lease.Name)
		case err == nil:
		case errors.Is(err, l.lease.Stale):
			return err
		case errors.Is(err, fs.ErrClosed) || errors.Is(err, ErrHung) || l.endsWithin(l.pause()):
			return fmt.Errorf("%w %s: its lease could not be renewed: %w", l.lease.Stale, l.lease.Name, err)
		}
	}
}

// renewIfDue looks at the lease, and renews it if it has used a third of its time, or in a remote
// store a fifth.
func (l *Loop) renewIfDue(paused bool) error {
	asked := clock().Now()
	found, err := l.lease.Find()
	if err != nil {
		return err
	}
	l.note(asked, found)
	due := found.TTL * 2 / 3
	if l.lease.Remote {
		due = found.TTL*4/5 + l.pause()
	}
	if paused || found.Left > due {
		return nil
	}
	asked = clock().Now()
	renewed, err := l.lease.Renew()
	if err == nil {
		l.note(asked, renewed)
	}
	return err
}

// note records when the lease ends, from an answer of the store. It takes the TTL from each answer
// too, since anyone who has the token can change that.
func (l *Loop) note(asked time.Duration, term Term) {
	l.mu.Lock()
	defer l.mu.Unlock()
	before := l.safeUntil
	l.ttl, l.safeUntil = term.TTL, cmp.Or(term.Until, asked+term.Left)
	if l.holder.MustStopBy != nil && l.safeUntil != before {
		l.holder.MustStopBy(l.mustStopBy())
	}
}

// mustStopBy leaves a tenth of a remote lease unused, for the stop itself and for clocks
// that run at different speeds. l.mu is held.
func (l *Loop) mustStopBy() time.Duration {
	if l.lease.Remote {
		return l.safeUntil - l.ttl/10
	}
	return l.safeUntil
}

func (l *Loop) pause() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lease.Remote {
		return min(l.ttl/20, longestRemotePause)
	}
	return min(l.ttl/6, longestPause)
}

// endsWithin reports whether the holder would have to be told of a loss within d.
func (l *Loop) endsWithin(d time.Duration) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lease.Remote {
		d += min(l.holder.Grace, l.ttl/3)
	}
	return clock().Now()+d >= l.mustStopBy()
}
