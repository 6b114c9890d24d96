package leaselog

import (
	"fmt"
	"slices"
	"time"
)

// A BootChecker works out what a change of boot id means. It can mean a restart, but also a
// container or a virtual machine that shares the directory while the log's last user still runs.
type BootChecker interface {
	// Register notes this boot, before a segment can bear its id.
	Register() error
	// Masked reports whether a boot id is known to be one that a container shows in place of the
	// kernel's.
	Masked(boot string) bool
	// SharesClock is asked only in a process that cannot read the boot id. It reports
	// whether the dates show the log's boot to be this one.
	SharesClock(LastUse) bool
	// CheckOver returns an error while anything shows a boot to be alive. The Machine
	// holds the state that this boot left.
	CheckOver(LastUse) error
}

// A LastUse is what the newest segment says of the boot that wrote it.
type LastUse struct {
	Name    string // the segment's
	Boot    string
	Clock   time.Duration // of its latest record
	Segment string        // the file's path
	Sealed  bool          // so the file's date is no longer that of its latest record
}

// LastUse describes the open segment. It is zero if there is none.
func (l *Log[R]) LastUse() LastUse {
	s := l.seg
	if s == nil {
		return LastUse{}
	}
	return LastUse{s.name, s.head.boot, s.now, l.path(s.name), s.seal != nil}
}

// ClockSlack allows for a clock that different processors read a little differently.
const ClockSlack = 100 * time.Millisecond

// compareClocks decides whether the open segment belongs to this boot, and sets l.rebooted if it
// does not. It fails if another clock may still be using the log.
func (l *Log[R]) compareClocks() error {
	s, clock := l.seg, l.config.Clock
	l.rebooted = false
	if s == nil || !s.started {
		return nil
	}
	l.floor = max(l.floor, s.head.tokens.Next)
	behind := s.now > l.now && s.now > clock.Now()+ClockSlack
	// A segment without a boot id is synced at each grant, so no token can have been lost, and it
	// is safe to go on with it.
	sameBoot := s.head.boot == clock.Boot || s.head.boot == ""
	if !sameBoot && clock.Boot == "" && !behind {
		sameBoot = l.adoptBoot()
	}
	switch {
	case clock.Boot == "" && !sameBoot && l.config.BootChecker == nil:
		// Taking this for a restart would end every lease, and ignoring it could repeat a token.
		return fmt.Errorf("%w: the other users of %s can read the machine's boot id, and this process cannot; give its sandbox access to that (on Linux, /proc)", ErrTwoClocks, l.dir.Path())
	case clock.Trusted && l.takenOver():
		return fmt.Errorf("%w: another kernel has used %s since this one did; use a store from one machine only, and delete that directory to start afresh", ErrTwoClocks, l.dir.Path())
	case clock.Trusted && s.head.boot == clock.Boot && behind:
		return fmt.Errorf("%w: %s has records from %v in this process's future; all of its users must share one time namespace", ErrTwoClocks, l.dir.Path(), (s.now - l.now).Round(time.Millisecond))
	case !sameBoot, behind, s.isCopy(), s.seal != nil && s.seal.rebooted:
		err := l.checkOver()
		l.rebooted = err == nil
		return err
	}
	l.now = max(l.now, s.now)
	return nil
}

// adoptBoot is for a process that cannot read the boot id, as in some sandboxes. It reports whether
// the dates show that the segment's boot is this one. The process then works under that id, so the
// leases stay, and the other processes can still tell a restart from a container.
//
// Dates can be wrong, and tokens must be unique even then. So before its first record, the process
// skips all the tokens whose grants a power cut could have lost.
func (l *Log[R]) adoptBoot() bool {
	s := l.seg
	if l.adopted.boot != s.head.boot {
		if l.config.BootChecker == nil || !l.config.BootChecker.SharesClock(l.LastUse()) {
			return false
		}
		l.adopted = adopted{boot: s.head.boot}
	}
	// If the segment is sealed, the lost grants may be its successor's, so wait for that one's
	// ceiling.
	if l.adopted.firstToken == 0 && s.seal == nil {
		l.adopted.firstToken = s.head.tokens.Ceiling
	}
	return true
}

// adopted is the boot that a process without a boot id takes for its own.
type adopted struct {
	boot       string
	firstToken int64 // the lowest that it knows to be unused
}

// ownBoot returns the boot id that a seal of the open segment is to bear.
func (l *Log[R]) ownBoot() string {
	if l.config.Clock.Boot == "" && !l.rebooted {
		return l.seg.head.boot
	}
	return l.config.Clock.Boot
}

// takenOver reports whether another kernel has taken the log over from this one. Two kernels must
// not take turns at a log, since their appends can overwrite each other. A container and its host
// may, because both append through one kernel.
func (l *Log[R]) takenOver() bool {
	head, boot, bootChecker := l.seg.head, l.config.Clock.Boot, l.config.BootChecker
	if head.boot == boot || head.boot == "" || !slices.Contains(head.retired, boot) {
		return false
	}
	return bootChecker == nil || !bootChecker.Masked(boot) && !bootChecker.Masked(head.boot)
}

// checkOver asks the BootChecker before the state passes from one boot id to another.
// It is asked again once the segment is sealed, and by the old boot too:
//
//  1. A newcomer finds that no lease is left.
//  2. The old boot grants one.
//  3. The newcomer's seal lands, and says that all leases are void.
//
// Nobody may start the successor until that lease has ended.
func (l *Log[R]) checkOver() error {
	s := l.seg
	changesHands := s.head.boot != l.config.Clock.Boot || s.seal != nil && s.seal.boot != s.head.boot
	if l.config.BootChecker == nil || s.head.boot == "" || !changesHands {
		return nil
	}
	if err := l.config.BootChecker.CheckOver(l.LastUse()); err != nil {
		return fmt.Errorf("%w: %w", ErrTwoClocks, err)
	}
	return nil
}
