package childproc

import "time"

// Usage is what some processes have used.
type Usage struct {
	CPU       time.Duration
	PeakBytes int64
}

// Plus returns the usage of two sets of processes that are not known to have run at the same time.
func (u Usage) Plus(other Usage) Usage {
	return Usage{u.CPU + other.CPU, max(u.PeakBytes, other.PeakBytes)}
}
