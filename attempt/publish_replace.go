package attempt

import (
	"errors"
	"fmt"
	"time"

	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/publish"
)

// mayReplace keeps a good result from being replaced with an older or a failed one.
func (c call) mayReplace(r publish.Replacement, records journal.Records) error {
	target := records.Setup().Publish
	switch {
	case !c.settlesOwnAttempt() && !isAsItWas(r, records):
		// Recovery may come days late, after another run or a person has been at the path.
		return errors.New("what is there has changed since the attempt began, and may be newer")
	case c.settlesOwnAttempt() && writtenInPlace(r, target, records.Exit.At):
		// The controller was slow or frozen. If another run has published meanwhile, the last rename wins.
		return errors.New("what is there was written to after the command had ended, and so is newer")
	case !records.Exit.Verified && r.OutputBytes < (r.Old.Bytes+99)/100:
		return fmt.Errorf("it has %d bytes, under 1%% of the %d that it would replace, as when a command in a pipeline has failed; "+
			"if it may be that small, check it yourself with --verify 'SHELL COMMAND', or accept any size with --verify true", r.OutputBytes, r.Old.Bytes)
	}
	return nil
}

// isAsItWas reports whether nothing at the path has been touched since the attempt began.
func isAsItWas(r publish.Replacement, records journal.Records) bool {
	target := records.Setup().Publish
	switch {
	case target.Replaces == nil || r.OldID != *target.Replaces:
		return false
	case target.Stamp == "": // An earlier release began the attempt.
		return r.Old.Changed.Before(startOf(records))
	}
	return r.Old.Stamp == target.Stamp
}

// writtenInPlace reports whether the path is still the file or directory that it was when
// the attempt began, and has been written to since that time.
func writtenInPlace(r publish.Replacement, target *journal.Target, since time.Time) bool {
	return target.Replaces != nil && r.OldID == *target.Replaces && r.Old.Stamp != target.Stamp && r.Old.Written.After(since)
}

func startOf(records journal.Records) time.Time {
	if about := records.Setup().About; about != nil {
		return about.StartedAt
	}
	return time.Time{}
}
