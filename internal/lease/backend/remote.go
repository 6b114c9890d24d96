package backend

import (
	"context"

	"github.com/fencepost/fencepost/internal/lease/rules"
)

// A Remote is a Backend that several hosts share. A successor on another host cannot stop an
// earlier holder's work, so a holder has to stop before its lease can run out.
type Remote interface {
	Backend
	// Evict removes a tied lease of another process, for a caller who knows that all
	// of its work has stopped.
	Evict(ctx context.Context, token rules.Token) error
}

// IsRemote reports whether b is a [Remote].
func IsRemote(b Backend) bool {
	_, remote := b.(Remote)
	return remote
}
