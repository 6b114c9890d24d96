package reconcile

import (
	"time"

	"github.com/fencepost/fencepost/attemptfence"
)

// No attempt runs on Windows, so nothing calls these.

func onAnotherDevice(attemptfence.Identity) bool  { return false }
func sizeOnVolume(_, _ string, _ time.Time) int64 { return 0 }
