//go:build !linux

package journal

// ShowsPresence is false, since only Linux can lock a byte of a directory.
const ShowsPresence = false

// A Presence does nothing here.
type Presence struct{}

// Attend does nothing here.
func (Attempt) Attend() Presence { return Presence{} }

// End does nothing here.
func (*Presence) End() {}

// IsAttended is always false here.
func (Attempt) IsAttended() bool { return false }

// IsInUse is false, since a Use of one run cannot be seen here.
func (Run) IsInUse() bool { return false }
