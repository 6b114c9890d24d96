//go:build !linux

package reconcile

import (
	"errors"

	"github.com/fencepost/fencepost/attemptfence"
	"github.com/fencepost/fencepost/internal/attempt/journal"
)

// isOnOverlay is false: only Linux has overlays.
func isOnOverlay(attemptfence.Identity) bool { return false }

func closeRemountedFence(journal.Setup) error { return errors.ErrUnsupported }
