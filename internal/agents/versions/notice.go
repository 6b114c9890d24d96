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
	// MovedTo is where that call has put the file's content, if it has only moved it.
	MovedTo string
	// Overtaken says that an edit or a restore has changed the file since, which a restore would undo.
	Overtaken bool
}

func (s Store) noticePath(holder string) string {
	return s.path(noticeDir, nameOf(conversationOf(holder)))
}

// notify leaves a notice for each author whose edit a sighting destroys, and for the holder that did it.
func (s Store) notify(seen *sighting) (failure error) {
	for _, author := range slices.Sorted(maps.Keys(seen.losers)) {
		st := seen.losers[author]
		if author == "" && len(seen.losers) > 1 {
			continue // The notice of an agent's edit names the same version.
		}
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
	written := map[string]map[string]string{"": nil}
	for _, l := range own {
		loss := Loss{Path: l[1], Version: l[2], Author: l[3], By: l[4]}
		if loss.Author == l[0] {
			loss.Author = holder // It may have been resumed in another process.
		}
		now := s.present(loss.Path)
		if !known[loss] && (l[5] == "" && now.digest != l[6] || isUndone(s.saved(l[5]), s.saved(l[6]), now)) {
			known[loss] = true
			h, _ := readHistory(s.historyPath(loss.Path)) // Without it, the loss is told with fewer facts.
			if i := h.index(loss.Version); i >= 0 {
				loss.Overtaken = slices.ContainsFunc(h[i+1:], func(r record) bool { return r.how == Edit || r.how == Restored })
				if now.digest == "" && h[i].bytes > 0 {
					if _, listed := written[loss.By]; !listed {
						written[loss.By] = s.lastWritten(loss.By)
					}
					loss.MovedTo = written[loss.By][h[i].digest]
				}
			}
			losses = append(losses, loss)
		}
	}
	return losses, err
}

// lastWritten returns the files that a holder's commands have lately written, and that are still as they left them, by their digests.
func (s Store) lastWritten(holder string) map[string]string {
	const most = 500
	lines, _ := readLines(s.watchPath(holder))
	paths := map[string]string{}
	for _, l := range latest(lines[max(0, len(lines)-most):]) {
		if last, _, _ := s.lastRecord(l[1]); last.how == Command && last.digest != "" && stampOf(l[1]) == l[0] {
			paths[last.digest] = last.path
		}
	}
	return paths
}

// setPrefix starts an id that stands for several versions.
const setPrefix = "all-"

// IDForAll returns one id that stands for several versions in a Request, for as long as notices are kept.
func (s Store) IDForAll(ids []string) (string, error) {
	id := setPrefix + nameOf(strings.Join(ids, ","))[:12]
	return id, s.appendLines(s.path(noticeDir, nameOf(id)), ids)
}

// expandIDs returns the versions that some ids stand for.
func (s Store) expandIDs(ids []string) map[string]bool {
	all := map[string]bool{}
	for _, id := range ids {
		members := line{id}
		if strings.HasPrefix(id, setPrefix) {
			// One that cannot be read stays as it is, and is the id of no version.
			if lines, _ := readLines(s.path(noticeDir, nameOf(id))); len(lines) > 0 && lines[0] != nil {
				members = lines[0]
			}
		}
		for _, member := range members {
			all[member] = true
		}
	}
	return all
}

// isRunning reports whether the process in a holder's id still exists.
func isRunning(holder string) bool {
	pid, _ := strconv.Atoi(strings.TrimPrefix(holder, conversationOf(holder)+"@"))
	_, found := process.Find(pid)
	return found
}
