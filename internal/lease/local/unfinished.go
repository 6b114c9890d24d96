package local

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/fencepost/fencepost/internal/lease/leaselog"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/storedir"
	"github.com/fencepost/fencepost/internal/sys/draft"
)

// maxUnfinishedKeys bounds the keys in the list, since each new grant is compared with all of them.
// The oldest leases are dropped first.
const maxUnfinishedKeys = 128

// An unfinishedList has the leases that died, expired or were broken, so that the next holders can
// be warned of half-done work. A lease stays in it until each of its resources has been held and
// released again.
type unfinishedList struct {
	leases  []unfinishedLease // in the order of their ends
	seen    int               // events of the open segment
	changed bool
}

type unfinishedLease struct {
	end service.Event
	// finished are the overlapping resources that have been held and released since.
	finished []rules.Key
}

func (l *unfinishedLease) isFinished(key rules.Key) bool {
	return slices.ContainsFunc(l.finished, func(done rules.Key) bool { return rules.Covers(done, key) })
}

// touches reports whether key has something in common with what l may have left half done.
func (l *unfinishedLease) touches(key rules.Key) bool {
	for i := range l.end.Keys {
		if rules.Overlaps(l.end.Keys[i], key) && !l.isFinished(l.end.Keys[i]) {
			return !l.isFinished(key)
		}
	}
	return false
}

func (d historyDir) unfinishedPath() string { return filepath.Join(string(d), "unfinished") }

// readUnfinished returns the list as the segments before the open one left it, or as much of it as
// can be read.
func (d historyDir) readUnfinished() *unfinishedList {
	u := new(unfinishedList)
	data, _ := readFrom(d.unfinishedPath(), 0)
	payloads, _ := leaselog.Unframe(data)
	for _, payload := range payloads {
		if b, ok := decodeBatch(payload); ok {
			for _, e := range b.events {
				u.add(e)
			}
		}
	}
	u.changed = false
	return u
}

// catchUp applies those events of the open segment that the list has not seen. It does no harm if a
// rotation has already applied them to the file.
func (u *unfinishedList) catchUp(s segmentEvents) {
	for _, e := range s.Events[min(u.seen, len(s.Events)):] {
		if e.Kind.Ends() && (e.Kind != rules.Released || len(u.leases) > 0) {
			u.add(s.dated(e))
		}
	}
	u.seen = len(s.Events)
}

func (u *unfinishedList) add(e service.Event) {
	if e.Kind == rules.Broken && e.Breakage.Why == rules.GivenBack {
		return // That lease was never handed over, so the next holder should hear of the one before it.
	}
	if e.Kind == rules.Released {
		u.finish(e.Event)
	} else if !slices.ContainsFunc(u.leases, func(l unfinishedLease) bool { return l.end.Token == e.Token }) {
		u.leases, u.changed = append(u.leases, unfinishedLease{end: e}), true
	}
	keys := 0
	for i := len(u.leases) - 1; i >= 0; i-- {
		keys += len(u.leases[i].end.Keys) + len(u.leases[i].finished)
		if keys > maxUnfinishedKeys && i < len(u.leases)-1 {
			u.leases = u.leases[i+1:]
			break
		}
	}
}

// finish notes a release, which shows that someone has dealt with what earlier leases left. A
// shared lease cannot have repaired anything, so its release counts only against another shared
// one.
func (u *unfinishedList) finish(released rules.Event) {
	for i := len(u.leases) - 1; i >= 0; i-- {
		l := &u.leases[i]
		for _, key := range released.Keys {
			if !l.touches(key) || released.Token < l.end.Token || released.Shared && !l.end.Shared ||
				!released.Displaces(l.end.Scope) && !released.SameHolder(&l.end.Mode) {
				continue
			}
			l.finished, u.changed = append(l.finished, key), true
			if len(l.finished) > maxUnfinishedKeys+len(l.end.Keys) || !slices.ContainsFunc(l.end.Keys, l.touches) {
				u.leases = slices.Delete(u.leases, i, i+1)
				break
			}
		}
	}
}

// before returns the end of the latest listed lease that g replaces on one of keys, or nil.
func (u *unfinishedList) before(g *rules.Grant, keys []rules.Key) *service.Event {
	for i := len(u.leases) - 1; i >= 0; i-- {
		if l := &u.leases[i]; slices.ContainsFunc(keys, l.touches) && l.end.Token < g.Token && g.Displaces(l.end.Scope) {
			return new(masker()(l.end))
		}
	}
	return nil
}

// encode stores the list as events: each lease's end, and then one made-up release of the resources
// that have been finished since.
func (u *unfinishedList) encode() []byte {
	var events []service.Event
	for _, l := range u.leases {
		events = append(events, l.end)
		if len(l.finished) > 0 {
			since := &rules.Claim{Scope: rules.Scope{Keys: l.finished}}
			events = append(events, service.Event{Event: rules.Event{Kind: rules.Released, Token: l.end.Token, Claim: since}})
		}
	}
	var data []byte
	for _, frame := range slices.Backward(slices.Collect(frames("", "", len(events), func(i int) service.Event { return events[i] }))) {
		if len(data)+len(frame) > unfinishedSize {
			break
		}
		data = append(frame, data...)
	}
	return data
}

func (d historyDir) updateUnfinished(s segmentEvents) error {
	u := d.readUnfinished()
	u.catchUp(s)
	if !u.changed {
		return nil
	}
	if len(u.leases) == 0 {
		_ = os.Remove(d.unfinishedPath())
		return nil
	}
	return storedir.ReplaceFile(draft.Name(filepath.Join(string(d), draftPrefix)), d.unfinishedPath(), u.encode())
}

// previous returns how the lease before g ended, if it died, expired or was broken.
func (s *Store) previous(g *rules.Grant) *service.Event {
	m := &s.replayed
	if m.unfinished == nil {
		m.unfinished, m.started = historyIn(s.dir).readUnfinished(), s.started(s.log.LastUse())
	}
	m.unfinished.catchUp(segmentEvents{Started: m.started, Events: m.Events})
	end := m.unfinished.before(g, g.Keys)
	if end == nil || g.Holder == "" {
		return end
	}
	// A holder that reenters a resource was told when it first claimed it.
	earlier := rules.OnlyLive(s.state.Overlapping(g.Keys), s.now)
	return m.unfinished.before(g, slices.DeleteFunc(slices.Clone(g.Keys), func(key rules.Key) bool {
		return slices.ContainsFunc(earlier, func(e *rules.Grant) bool {
			return e.Token < g.Token && g.Slots == 0 && e.SameHolder(&g.Mode) && e.Covers(key, g.StorePathHash)
		})
	}))
}
