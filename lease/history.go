package lease

import (
	"context"
	"fmt"
	"time"

	"github.com/fencepost/fencepost/internal/lease/service"
)

// An EventKind says what happened to a lease.
type EventKind string

// The kinds of event. Each of the last four ends the lease.
const (
	EventGranted EventKind = "granted"
	// EventWrote is a [Store.Write] that landed.
	EventWrote    EventKind = "wrote"
	EventReleased EventKind = "released"
	// EventExpired comes for a tied lease only once it can no longer be renewed.
	EventExpired EventKind = "expired"
	// EventDied means that the process which the lease was tied to ended, or the machine restarted.
	EventDied   EventKind = "died"
	EventBroken EventKind = "broken"
)

// An Event is something that happened to a lease.
type Event struct {
	// At is for display. For a death, it is when that was noticed.
	At    time.Time
	Kind  EventKind
	Token Token
	// These are the lease's. Passwords and the like in Why are masked.
	Owner, Holder, Why string
	Shared             bool
	// Claims are the lease's resources or, for a write, the file.
	Claims []Claim
	// BrokenBy and BrokenWhy are what [Store.Break] was given.
	BrokenBy, BrokenWhy string
}

// A HistoryFilter picks events. Its zero value picks all.
type HistoryFilter struct {
	// Resources, if there are any, must overlap one of the event's Claims.
	Resources []Resource
	// Holder, if set, must be the lease's.
	Holder string
	// Since, if set, leaves out earlier events.
	Since time.Time
}

// History returns what has happened to leases, oldest first. It changes nothing.
//
// Rest no guarantee on it. A store keeps at most 4 MiB of history, which is some tens
// of thousands of events, and what is lost or damaged is left out without an error.
func (s *Store) History(ctx context.Context, filter HistoryFilter) ([]Event, error) {
	events, err := s.service().History(ctx, filter.internal())
	return convert(events, eventOf), err
}

// FollowHistory calls each with what [Store.History] would return, and then with new
// events as they happen. It returns the first error of each, of ctx or of the store.
func (s *Store) FollowHistory(ctx context.Context, filter HistoryFilter, each func(Event) error) error {
	if each == nil {
		return fmt.Errorf("%w: the function is nil", ErrInvalidInput)
	}
	return s.service().FollowHistory(ctx, filter.internal(), func(e service.Event) error { return each(eventOf(e)) })
}

func (f HistoryFilter) internal() service.HistoryFilter {
	return service.HistoryFilter{Resources: internalResources(f.Resources), Holder: f.Holder, Since: f.Since}
}

func eventOf(e service.Event) Event {
	event := Event{
		At: e.Date, Kind: EventKind(e.Kind.String()), Token: Token(e.Token),
		Owner: e.Owner, Holder: e.Holder, Why: e.Why, Shared: e.Shared, Claims: claimsOf(e.Keys),
	}
	if e.Breakage != nil {
		event.BrokenBy, event.BrokenWhy = e.Breakage.By, e.Breakage.Why
	}
	return event
}
