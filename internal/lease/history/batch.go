// Package history keeps what happened to a store's leases after the log has forgotten it.
//
// Recording an event costs no extra write. Events are worked out when the log is replayed, and
// whoever replaces a segment appends that segment's events here. No lease depends on these files,
// so nothing here is synced, and a failure to write is ignored. docs/formats.md describes the
// format.
package history

import (
	"iter"
	"time"

	"github.com/fencepost/fencepost/internal/lease/backend"
	"github.com/fencepost/fencepost/internal/lease/leaselog"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/wire"
	"github.com/fencepost/fencepost/internal/redact"
)

const (
	version = 1
	// frameSize is the size at which a frame takes no more events.
	frameSize = 32 << 10
	// maxNames bounds the bytes of one event's resources. Further ones are left out.
	maxNames = 64 << 10
)

// A Segment is the events of one segment of the log, in the order of its records. Every process
// finds the same ones, so a name and a position identify an event.
type Segment struct {
	Name, Boot string
	// Started is the date at which the boot's clock read zero.
	Started time.Time
	Events  []rules.Event
}

func (s *Segment) dated(e rules.Event) backend.Event {
	return backend.Event{Event: e, Date: s.Started.Add(e.Clock)}
}

// A batch is what one frame holds: some of a segment's events, from a position on.
type batch struct {
	segment, boot string
	first         int
	events        []backend.Event
}

// frames encodes count events, each of which it gets from event.
func frames(segment, boot string, count int, event func(int) backend.Event) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		const usualSize = 128
		events := make(wire.Writer, 0, min(count*usualSize, frameSize+8*usualSize))
		masks := masker{}
		for first, i := 0, 0; i < count; i++ {
			e := masks.apply(trimmed(event(i)))
			events.Int(max(e.Date.UnixMicro(), 0))
			e.Encode(&events)
			if len(events) < frameSize && i < count-1 {
				continue
			}
			head := wire.Writer{version}
			head.Text(segment)
			head.Text(boot)
			head.Int(int64(first))
			head.Int(int64(i + 1 - first))
			if !yield(leaselog.Frame(append(head, events...))) {
				return
			}
			first, events = i+1, events[:0]
		}
	}
}

// decode reports false for a frame that this version cannot read.
func decode(payload string) (batch, bool) {
	r := wire.NewReader(payload)
	if r.Byte() != version {
		return batch{}, false
	}
	b := batch{segment: r.Text(), boot: r.Text(), first: int(r.Int())}
	b.events = make([]backend.Event, r.Count())
	for i := range b.events {
		b.events[i] = backend.Event{Date: time.UnixMicro(r.Int()), Event: rules.DecodeEvent(&r)}
	}
	return b, r.End() == nil
}

func trimmed(e backend.Event) backend.Event {
	size := 0
	for i := range e.Keys {
		size += len(e.Keys[i].Name) + len(e.Keys[i].Label)
		if size > maxNames && i > 0 {
			ask := *e.Ask
			ask.Keys, e.Ask = ask.Keys[:i], &ask
			break
		}
	}
	return e
}

// A masker hides the secrets in reasons, which are often command lines. That is slow,
// and reasons repeat, so it remembers them.
type masker map[string]string

func (m masker) text(why string) string {
	if why == "" {
		return ""
	}
	masked, known := m[why]
	if !known {
		masked = redact.Args([]string{why})[0]
		m[why] = masked
	}
	return masked
}

func (m masker) apply(e backend.Event) backend.Event {
	if why := m.text(e.Why); why != e.Why {
		ask := *e.Ask
		ask.Why, e.Ask = why, &ask
	}
	if e.Breakage != nil {
		e.Breakage = &rules.Breakage{Token: e.Token, By: e.Breakage.By, Why: m.text(e.Breakage.Why)}
	}
	return e
}
