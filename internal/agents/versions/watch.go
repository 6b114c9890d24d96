package versions

import (
	"errors"
	"io/fs"
	"maps"
	"os"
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

func (s Store) watch(holder string, stamps ...line) error {
	return s.appendLines(s.watchPath(holder), stamps...)
}

// watchLists returns the paths of all lists.
func (s Store) watchLists() (lists []string, _ error) {
	entries, err := os.ReadDir(s.path(watchDir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		lists = append(lists, s.path(watchDir, entry.Name()))
	}
	return lists, err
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
func (s Store) LookAtAll(blame Blame) []error {
	lists, err := s.watchLists()
	if err != nil {
		return []error{err}
	}
	return s.look(blame, "", lists...)
}

// LookAt is LookAtAll for the files that one holder has written.
func (s Store) LookAt(blame Blame, holder string) []error {
	return s.look(blame, holder, s.watchPath(holder))
}

// look saves the files whose present stamp none of the lists has, and adds that to the holder's.
func (s Store) look(blame Blame, holder string, lists ...string) (failures []error) {
	stamps, changed := map[string]string{}, map[string]bool{}
	for _, list := range lists {
		lines, err := readLines(list)
		if err != nil {
			return []error{err}
		}
		for _, l := range latest(lines) {
			stamp, path := l[0], l[1]
			if stamps[path] == "" {
				stamps[path], changed[path] = stampOf(path), true
			}
			if stamp == stamps[path] {
				delete(changed, path)
			}
		}
	}
	for batch := range slices.Chunk(slices.Sorted(maps.Keys(changed)), batchSize) {
		failed := s.Save(blame, batch...)
		failures = append(failures, failed...)
		// Say only once that a file has grown too large. Any other failure may pass.
		if slices.ContainsFunc(failed, func(err error) bool { return !errors.Is(err, ErrTooLarge) }) {
			continue
		}
		var lines []line
		for _, path := range batch {
			lines = append(lines, line{stamps[path], path})
		}
		if usage, err := s.hold(false, lockPatience); err == nil {
			_ = s.watch(holder, lines...) // Without it, the files are only read again.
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
			switch {
			case call.Kind == holders.Editing && named:
				return Cause{How: Edit, By: call.By, Seen: true, presumed: true}
			case call.Kind != holders.Running:
			case named || discards:
				return Cause{How: Command, By: call.By, Named: named, Discards: discards}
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
