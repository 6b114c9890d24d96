package versions

import (
	"cmp"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/fencepost/fencepost/internal/sys/process"
)

// A Loss is the destruction of a holder's edit, as one holder is told of it.
type Loss struct {
	Path string
	// Version is the id of the last version that had the edit.
	Version string
	// Author wrote the edit, and By's call destroyed it. Each is a holder's id, or "" if unknown.
	Author, By string
}

func (s Store) noticePath(holder string) string {
	return s.path(noticeDir, nameOf(conversationOf(holder)))
}

// notify leaves a notice for each author whose edit a sighting destroys, and for the holder that did it.
func (s Store) notify(seen *sighting) (failure error) {
	for _, author := range slices.Sorted(maps.Keys(seen.losers)) {
		st := seen.losers[author]
		for _, reader := range slices.Compact([]string{author, seen.cause.By}) {
			if conversationOf(reader) != "" {
				notice := line{reader, seen.path, seen.last.id(), author, seen.cause.By, st.base, st.digest}
				failure = cmp.Or(failure, s.appendLines(s.noticePath(reader), notice))
			}
		}
	}
	return failure
}

// TakeLosses returns, once, the losses that a holder has yet to hear of. It leaves out those whose edit
// is back.
func (s Store) TakeLosses(holder string) (losses []Loss, err error) {
	if info, err := os.Lstat(s.noticePath(holder)); err != nil || info.Size() == 0 {
		return nil, nil // A store that is broken is reported by whatever saves.
	}
	var own, others []line
	err = s.change(s.noticePath(holder), func(f *os.File, size int64) error {
		data, err := readFrom(f, 0, size)
		if err != nil {
			return err
		}
		for _, l := range decodeLines(data) {
			if len(l) != 7 {
				continue
			} else if l[0] == holder || !isRunning(l[0]) {
				own = append(own, l)
			} else {
				others = append(others, l)
			}
		}
		rest := encodeLines(others)
		_, err = f.WriteAt(rest, 0)
		return cmp.Or(err, f.Truncate(int64(len(rest))))
	})
	known := map[Loss]bool{}
	for _, l := range own {
		loss, contents := Loss{Path: l[1], Version: l[2], Author: l[3], By: l[4]}, s.reader()
		if loss.Author == l[0] {
			loss.Author = holder // It may have been resumed in another process.
		}
		now, _, _ := s.readTarget(loss.Path)
		if !known[loss] && (l[5] == "" && Digest(now) != l[6] || isUndone(contents.content(l[5]), contents.content(l[6]), now)) {
			losses, known[loss] = append(losses, loss), true
		}
	}
	return losses, err
}

// isRunning reports whether the process in a holder's id still exists.
func isRunning(holder string) bool {
	pid, _ := strconv.Atoi(strings.TrimPrefix(holder, conversationOf(holder)+"@"))
	_, found := process.Find(pid)
	return found
}
