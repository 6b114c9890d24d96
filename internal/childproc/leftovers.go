package childproc

// Remains are the processes that a command has left running, but for the helpers that
// tools start for their own later use, and all that those have started.
type Remains struct {
	// Work is still in the session in which the command started. It is what a shell's
	// `wait` would wait for.
	Work []Process
	// Detached has left that session, as a daemon does.
	Detached []Process
}
