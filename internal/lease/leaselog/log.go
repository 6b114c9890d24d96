// Package leaselog is an append-only log that many processes share without a lock. A process
// appends a record, and then replays the log to learn what the record did. The order of the records
// decides every race, so a process that freezes holds nobody up.
//
// The log is a chain of files, called segments. Each begins with an INIT record, which has a
// snapshot of the state and a range of tokens to grant. To rotate the log, any process appends a
// SEAL record that names the next segment, and whoever meets that seal writes the next INIT. Only a
// rotation is synced. A power cut can therefore lose grants, so after a restart the rest of the
// segment's tokens are skipped.
//
// The package knows no lease rule. docs/formats.md describes the files.
package leaselog

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"time"

	"github.com/fencepost/fencepost/internal/sys/bootclock"
)

var (
	// ErrFormat means that the log holds something this version cannot read.
	ErrFormat = errors.New("unknown store format")
	// ErrDamaged means that the newest segment is gone or has lost its INIT.
	ErrDamaged = errors.New("the lease log is damaged")
	// ErrTwoClocks means that the store's users do not share one kernel and clock.
	ErrTwoClocks = errors.New("the store is shared between two clocks")
)

// A Machine is the state that replaying the records builds. It must be pure: the same records give
// the same state in every process. R is what a record did.
type Machine[R any] interface {
	// Restore replaces the state. An empty snapshot is the empty state.
	Restore(snapshot string, now time.Duration) error
	// Apply applies one record, whose bytes it may not keep. It fails only if it cannot read them.
	Apply(payload []byte, now time.Duration, tokens *Counter) (R, error)
	// Damaged says that records have been lost.
	Damaged()
	// Snapshot encodes the state for Restore.
	Snapshot() string
}

// Config is what a Log runs on.
type Config struct {
	Dir   Dir
	Clock bootclock.Clock
	// BootChecker may be nil. Another boot id is then always taken for a restart.
	BootChecker BootChecker
	// Replacing, if set, is called before a sealed segment's successor starts, by each
	// process that may start it. The Machine holds the sealed state, which is void if
	// the machine has restarted.
	Replacing func(restarted bool)
	// SegmentSize is how many bytes of records a small state gathers before it rotates.
	SegmentSize int64
	// Reserve is the least number of tokens that a rotation sets aside.
	Reserve int64

	realDir realDir
}

// System returns the Config for a log in the directory at path.
func System(path string) Config {
	// Each new process replays the segment, and each rotation costs three syncs.
	return Config{Dir: &osDir{path: path}, Clock: bootclock.System(), SegmentSize: 64 << 10, Reserve: 4096, realDir: realDir{path}}
}

// A Log is one process's handle on the log. It is not safe for concurrent use.
type Log[R any] struct {
	dir     Dir
	config  Config
	machine Machine[R]

	seg      *segment // nil until the log is found
	now      time.Duration
	rebooted bool
	appends  int
	floor    int64 // no token below this is unused, whatever becomes of the files
	adopted  adopted
	mine     struct {
		id     uint64
		found  bool
		result R
	}
	codec codec
	buf   []byte
}

// New returns a Log that replays its records into machine. It touches no file.
func New[R any](config Config, machine Machine[R]) *Log[R] {
	return &Log[R]{dir: config.Dir, config: config, machine: machine}
}

// Close closes the open segment.
func (l *Log[R]) Close() { l.use(nil) }

// Now returns the time of the last Refresh or Append. No record is later.
func (l *Log[R]) Now() time.Duration { return l.now }

// Rebooted reports whether the Machine's state is from an earlier boot or from a copy of the log,
// so that none of its leases count. The next Append empties it.
func (l *Log[R]) Rebooted() bool { return l.rebooted }

// Refresh brings the Machine up to date. It writes and creates nothing.
func (l *Log[R]) Refresh() error { return l.refresh(nil) }

// maxTries turns a file system that misbehaves into an error instead of a hang.
// Every ordinary retry means that another process has finished a rotation.
const maxTries = 1000

// Append adds a record and returns what it did. It leaves the Machine up to date.
func (l *Log[R]) Append(payload []byte) (result R, err error) {
	for range maxTries {
		if ready, err := l.prepare(); err != nil {
			l.use(nil)
			return result, err
		} else if !ready {
			continue
		}
		s, next := l.seg, l.seg.head.tokens.Next
		l.appends++
		l.mine.id, l.mine.found = rand.Uint64(), false
		frame := l.codec.encode(record{kindOp, l.mine.id, l.config.Clock.Now(), payload})
		err := s.file.Append(frame)
		if err == nil && (!l.config.Clock.Trusted || s.head.boot == "") {
			// Without a boot id to trust, a restart could go unnoticed, and a token whose record
			// was lost would be granted again. So sync each record that takes a token.
			if err = l.replay(s, frame); err == nil && s.head.tokens.Next != next {
				err = s.file.Sync()
			}
			frame = nil
		}
		if err != nil {
			l.use(nil)
			return result, err
		}
		if err := l.refresh(frame); err != nil || l.mine.found {
			return l.mine.result, err
		}
	}
	return result, fmt.Errorf("%s keeps losing records; is something deleting it?", l.dir.Path())
}

func (l *Log[R]) refresh(appended []byte) error {
	l.now = l.config.Clock.Now()
	err := l.follow(appended)
	if err == nil {
		err = l.compareClocks()
	}
	if err != nil {
		l.use(nil)
	}
	return err
}

// follow replays to the end of the log, through any number of seals.
func (l *Log[R]) follow(appended []byte) error {
	if l.seg != nil {
		if err := l.replay(l.seg, appended); err != nil {
			return err
		}
	}
	var listing []string
	for repeats := 0; ; {
		s := l.seg
		switch {
		case s == nil:
			names, err := l.locate()
			if err != nil || l.seg == nil && len(names) == 0 {
				return err
			}
			// Finding no current segment is usually a race with a rotation. If the directory's
			// listing stays the same, though, the segment is really gone.
			if !slices.Equal(names, listing) {
				listing, repeats = names, 0
			} else if repeats++; repeats > 2 {
				return fmt.Errorf("%w: its newest segment is missing or unreadable; once no lease is in use, delete %s to start afresh", ErrDamaged, l.dir.Path())
			}
		case s.retired, !s.started && !s.isRoot():
			l.use(nil)
		case s.seal == nil && s.named:
			return nil
		case s.seal == nil:
			l.mine.found = false // the store was deleted, and our record with it
			l.use(nil)
		default:
			next, err := l.successor()
			if err != nil {
				return err
			}
			if next != nil {
				// Until the successor starts, the sealed state is the current one.
				return next.file.Close()
			}
		}
	}
}

// successor opens the segment that the seal names, and returns it if it still needs its INIT.
// Otherwise it returns nil, and makes that segment the open one, or leaves none open if it is gone.
func (l *Log[R]) successor() (*segment, error) {
	// The successor is never created here. If it is gone, later segments have replaced it, and
	// starting it again would repeat their tokens.
	next, err := l.open(l.seg.seal.successor)
	if errors.Is(err, fs.ErrNotExist) {
		l.use(nil)
		return nil, nil
	}
	if err != nil || next.started {
		l.use(next)
		return nil, err
	}
	// Check that the sealed segment still exists. If the store was deleted after this process last
	// looked, the successor is a stray file in a new store, and starting it would bring the old
	// state back.
	if _, named, err := l.seg.file.Stat(); err != nil || !named {
		_ = next.file.Close()
		l.use(nil)
		return nil, err
	}
	return next, nil
}

// locate opens the newest segment that has an INIT, or else the root. It returns
// the names that it saw, or none if there is no log.
func (l *Log[R]) locate() ([]string, error) {
	if err := l.machine.Restore("", 0); err != nil {
		return nil, err
	}
	names, err := l.dir.List()
	if err != nil {
		return nil, err
	}
	names = slices.DeleteFunc(names, func(name string) bool { return name != rootName && generationOf(name) == 0 })
	slices.SortFunc(names, func(a, b string) int {
		return cmp.Or(cmp.Compare(generationOf(b), generationOf(a)), cmp.Compare(a, b))
	})
	var denied error
	for _, name := range names {
		s, err := l.open(name)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return names, nil // the listing is out of date
		case errors.Is(err, fs.ErrPermission):
			// Another user may have died after creating a successor, before it set the permissions.
			// That is harmless if no seal names the file. If one does, following that seal fails.
			denied = err
			continue
		case err != nil:
			return nil, err
		case s.started, s.isRoot() && (denied == nil || !s.retired):
			l.use(s)
			return names, nil
		}
		_ = s.file.Close()
	}
	return nil, denied
}

func (l *Log[R]) use(s *segment) {
	if l.seg != nil {
		_ = l.seg.file.Close()
	}
	l.seg = s
}

func (l *Log[R]) path(name string) string { return filepath.Join(l.dir.Path(), name) }
