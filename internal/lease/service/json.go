package service

import (
	"context"

	"github.com/fencepost/fencepost/internal/lease/resolve"
	"github.com/fencepost/fencepost/internal/lease/rules"
)

// A Row is one held resource, as the command and the MCP server print it. The jsonschema tags
// describe it to MCP clients.
type Row struct {
	Key         string     `json:"key" jsonschema:"The resource's canonical name."`
	Label       string     `json:"label" jsonschema:"The lock's name, or the file's absolute path."`
	Token       Token      `json:"token" jsonschema:"The claim's token. It is for the holder's use only."`
	Owner       string     `json:"owner" jsonschema:"The holder's name."`
	Live        bool       `json:"live" jsonschema:"False once the claim has expired: anyone may then claim the resource."`
	ExpiresAtMs int64      `json:"expiresAtMs" jsonschema:"When the claim expires, in Unix milliseconds. Advisory."`
	TTLMs       int64      `json:"ttlMs" jsonschema:"How long the claim lasts after each renewal, in milliseconds."`
	Kind        rules.Kind `json:"kind" jsonschema:"Whether the resource is a file or a lock."`
	Why         string     `json:"why" jsonschema:"The reason that the holder gave."`
	RemainingMs int64      `json:"remainingMs" jsonschema:"The time left, in milliseconds."`
	Waiters     []string   `json:"waiters" jsonschema:"The names of those who wait for the resource, first in line first."`
	Holder      string     `json:"holder,omitempty" jsonschema:"The id of the holder that the claim belongs to, if it gave one."`
	Shared      bool       `json:"shared,omitempty" jsonschema:"True if other shared claims may have the resource too. Such a claim cannot write."`
	Slots       int        `json:"slots,omitempty" jsonschema:"The most holders that the claim allows the lock, if it is for a slot."`
	Slot        *int       `json:"slot,omitempty" jsonschema:"The claim's slot, from 0, if it is for one."`
	Host        string     `json:"host,omitempty" jsonschema:"The holder's machine, in a store that several hosts share."`
}

// Rows returns a row for each held resource. It keeps only the rows of holder,
// unless that is "", and only those that overlap one of resources, if there are any.
func (s *Store) Rows(ctx context.Context, holder string, resources ...Resource) ([]Row, error) {
	keys, err := resolve.Keys(resources, true)
	if err != nil {
		return []Row{}, err
	}
	leases, waiters, err := s.Status(ctx)
	return rows(leases, waiters, Filter{Holder: holder, Keys: keys}), err
}

// RowsOf returns a row for each resource of the leases. It lists no waiters.
func RowsOf(leases ...Lease) []Row { return rows(leases, nil, Filter{}) }

// rows never returns a nil slice, at any depth, so that the JSON has [] and not null.
func rows(leases []Lease, waiters []rules.Claim, filter Filter) []Row {
	list := []Row{}
	for _, l := range leases {
		for _, key := range l.Keys {
			held := l.Only(key)
			if !filter.Picks(held) {
				continue
			}
			waiting := []string{}
			for _, w := range waiters {
				if held.Conflicts(w.Scope) {
					waiting = append(waiting, w.Owner)
				}
			}
			list = append(list, Row{
				Key: key.Name, Label: key.Label, Token: l.Token, Owner: l.Owner, Live: l.Left > 0,
				ExpiresAtMs: l.ExpiresAt().UnixMilli(), TTLMs: l.TTL.Milliseconds(),
				Kind: key.Kind, Why: l.Why, RemainingMs: max(l.Left, 0).Milliseconds(), Waiters: waiting,
				Holder: l.Holder, Shared: l.Shared, Slots: l.Slots, Slot: l.SlotJSON(), Host: l.Host,
			})
		}
	}
	return list
}

// SlotJSON returns a lease's slot for JSON, where slot 0 is shown and a lease without slots has none.
func (l Lease) SlotJSON() *int {
	if l.Slots == 0 {
		return nil
	}
	return &l.Slot
}

// An EventJSON is an [Event] as the command and the MCP server print it. The jsonschema tags describe it to MCP clients.
type EventJSON struct {
	At        string    `json:"at" jsonschema:"When it happened, in RFC 3339. For a death, when that was noticed."`
	Event     string    `json:"event" jsonschema:"One of granted, wrote, released, expired, died and broken."`
	Token     Token     `json:"token" jsonschema:"The token of the claim that it happened to."`
	Owner     string    `json:"owner" jsonschema:"The name that the claim gave."`
	Holder    string    `json:"holder" jsonschema:"The id of the claim's holder, or empty."`
	Resources []keyJSON `json:"resources" jsonschema:"What the claim was for or, for a write, the file."`
	Why       string    `json:"why" jsonschema:"The reason that the claim gave."`
	Shared    bool      `json:"shared,omitempty" jsonschema:"True if the claim was shared."`
	BrokenBy  string    `json:"brokenBy,omitempty" jsonschema:"Who broke the claim."`
	BrokenWhy string    `json:"brokenWhy,omitempty" jsonschema:"The reason for breaking it."`
}

type keyJSON struct {
	Kind  rules.Kind `json:"kind" jsonschema:"Whether the resource is a file or a lock."`
	Key   string     `json:"key" jsonschema:"The resource's canonical name."`
	Label string     `json:"label" jsonschema:"The lock's name, or the file's absolute path."`
}

// JSON returns nil for nil, as for a lease with no Previous.
func (e *Event) JSON() *EventJSON {
	if e == nil {
		return nil
	}
	event := &EventJSON{
		At: e.Date.UTC().Format("2006-01-02T15:04:05.000Z"), Event: e.Kind.String(), Token: e.Token,
		Owner: e.Owner, Holder: e.Holder, Resources: make([]keyJSON, len(e.Keys)), Why: e.Why, Shared: e.Shared,
	}
	for i, key := range e.Keys {
		event.Resources[i] = keyJSON{key.Kind, key.Name, key.Label}
	}
	if e.Breakage != nil {
		event.BrokenBy, event.BrokenWhy = e.Breakage.By, e.Breakage.Why
	}
	return event
}
