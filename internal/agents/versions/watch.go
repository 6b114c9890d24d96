package versions

import (
	"errors"
	"slices"
	"strings"

	"github.com/fencepost/fencepost/internal/agents/holders"
	"github.com/fencepost/fencepost/internal/sys/realpath"
)

// A watch list has the files that one conversation has written, each with its stamp when it was last
// saved, so that a change shows without reading the file. The last line for a path counts. The
// files of no conversation have a list too.

const (
	noStamp = "-"
	// maxWatched bounds each list.
	maxWatched = 5000
)

// conversationOf drops the process from a holder's id, since a conversation can be resumed in another.
func conversationOf(holder string) string {
	return holder[:max(0, strings.LastIndexByte(holder, '@'))]
}

func (s Store) watchPath(holder string) string {
	return s.path(watchDir, nameOf(conversationOf(holder)))
}

// latest keeps the last line for each path, in their order.
func latest(lines []line) []line {
	known := make(map[string]bool, len(lines))
	var kept []line
	for _, l := range slices.Backward(lines) {
		if len(l) == 2 && !known[l[1]] {
			known[l[1]] = true
			kept = append(kept, l)
		}
	}
	slices.Reverse(kept)
	return kept
}

// LookAtAll saves each file that has versions and has changed since the last.
func (s Store) LookAtAll(blame Blame) (failures []error) {
	lists, err := s.files(watchDir)
	if err != nil {
		return []error{err}
	}
	for _, list := range lists {
		failures = append(failures, s.look(blame, list)...)
	}
	return failures
}

// LookAt is LookAtAll for the files that one holder has written.
func (s Store) LookAt(blame Blame, holder string) []error { return s.look(blame, s.watchPath(holder)) }

// look saves the files whose stamps differ from a list's, and then brings the list up to date.
func (s Store) look(blame Blame, list string) (failures []error) {
	lines, err := readLines(list)
	if err != nil {
		return []error{err}
	}
	var changed []line
	for _, l := range latest(lines) {
		if stamp := stampOf(l[1]); stamp != l[0] {
			changed = append(changed, line{stamp, l[1]})
		}
	}
	for batch := range slices.Chunk(changed, batchSize) {
		paths := make([]string, len(batch))
		for i, l := range batch {
			paths[i] = l[1]
		}
		failed := s.Save(blame, paths...)
		failures = append(failures, failed...)
		// Say only once that a file has grown too large. Any other failure may pass.
		if slices.ContainsFunc(failed, func(err error) bool { return !errors.Is(err, ErrTooLarge) }) {
			continue
		}
		if usage, err := s.hold(false, lockPatience); err == nil {
			// A file that has changed again since may have a later line, which this must not hide.
			_ = s.appendLines(list, slices.DeleteFunc(batch, func(l line) bool { return stampOf(l[1]) != l[0] })...) // Without it, the files are only read again.
			_ = usage.Close()
		}
	}
	return failures
}

// Suspect returns a Blame that goes by the calls that agents have under way. own, if not nil, is a
// command that has just ended.
func (s Store) Suspect(own *holders.Call) Blame {
	var calls []holders.Call
	listed := false
	return func(path string) Cause {
		if !listed {
			listed, calls = true, s.register.Calls()
			if own != nil {
				calls = append([]holders.Call{*own}, calls...)
			}
		}
		var commands []string
		for _, call := range calls {
			named := slices.ContainsFunc(call.Named, func(named string) bool { return realpath.Within(named, path) })
			_, discards := slices.BinarySearch(call.Discards, path)
			mentioned := slices.Contains(call.Mentioned, path)
			switch {
			case call.Kind == holders.Editing && named:
				return Cause{How: Edit, By: call.By, Seen: true, presumed: true}
			case call.Kind != holders.Running:
			case named || discards || mentioned:
				return Cause{How: Command, By: call.By, Named: named, Discards: discards, Mentioned: mentioned}
			case !slices.Contains(commands, call.By):
				commands = append(commands, call.By)
			}
		}
		if len(commands) != 1 {
			return Cause{}
		}
		return Cause{How: Command, By: commands[0]}
	}
}
