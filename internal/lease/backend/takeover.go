package backend

import "time"

// A Takeover says how a claim treats the command of a lease that it replaces.
type Takeover struct {
	// Grace is the time between TERM and KILL.
	Grace time.Duration
	// Lenient hands a grant over with a warning, even if that command cannot be stopped.
	Lenient bool
	// Listener may be nil.
	Listener Listener
	// Abort, once it is closed, gives the claim up. It may be nil.
	Abort <-chan struct{}
}

// A Listener hears what a takeover waits for, and what it could not do.
type Listener interface {
	Waiting(obstacle string)
	Warn(message string)
}

const defaultGrace = 5 * time.Second
