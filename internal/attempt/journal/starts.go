package journal

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// Starts is what a run remembers of its starts, beside their attempts. No verdict rests on it. Its
// JSON is a stored format.
type Starts struct {
	// First is when the run was first started.
	First time.Time `json:"first"`
	// Refused counts the starts that were refused while Success was the epoch of the last success.
	Refused int `json:"refused,omitempty"`
	Success int `json:"success,omitempty"`
	// Last is the latest of those, unless a start has been skipped since.
	Last Refusal `json:"last,omitzero"`
}

// A Refusal is a start that began no attempt.
type Refusal struct {
	Kind RefusalKind `json:"kind"`
	At   time.Time   `json:"at"`
	// After was the run's last epoch. By is the epoch that was in the way, or 0.
	After int `json:"after,omitempty"`
	By    int `json:"by,omitempty"`
	// Reason is lost if there is no room for it.
	Reason string `json:"reason,omitempty"`
}

// A RefusalKind says why a start was refused.
type RefusalKind string

// The kinds of refusal.
const (
	RefusedHeld       RefusalKind = "held"
	RefusedUnresolved RefusalKind = "unresolved"
	RefusedFull       RefusalKind = "full"
	RefusedSetup      RefusalKind = "setup"
)

// In a journal, Starts is the name of the one file in the run's directory "starts". So a change is a
// rename, which is whole after a kill, fails if a rival was first, and needs no room on the volume. The
// file holds its own name and the reason. Nothing is synced.
const startsName = "1_%d_%d_%d_%d_%d_%d_%s"

// noRoomDate becomes the date of a run's directory if a start is refused, and there is no room to make
// that file. The next attempt changes the date again.
var noRoomDate = time.Unix(28, 0)

func (s Starts) name() string {
	last := s.Last
	if last.Kind == "" {
		last = Refusal{Kind: "none", At: s.First}
	}
	return fmt.Sprintf(startsName, s.First.UnixMilli(), s.Refused, s.Success, last.At.UnixMilli(), last.After, last.By, last.Kind)
}

func (m memory) startsDir() string { return filepath.Join(m.run.dir, "starts") }

// readStarts returns no name if there is no such file.
func (m memory) readStarts() (_ Starts, name string, err error) {
	names, err := list(m.startsDir())
	for _, each := range names {
		var s Starts
		var first, at int64
		if _, err := fmt.Sscanf(each, startsName, &first, &s.Refused, &s.Success, &at, &s.Last.After, &s.Last.By, &s.Last.Kind); err != nil {
			continue
		}
		if s.First, s.Last.At = time.UnixMilli(first).UTC(), time.UnixMilli(at).UTC(); s.Last.Kind == "none" {
			s.Last = Refusal{}
		}
		return s, each, nil
	}
	return Starts{}, "", err
}

func (m memory) Starts(context.Context) (Starts, error) {
	s, name, err := m.readStarts()
	if s.Last.Kind != "" {
		text, _ := readRecord(filepath.Join(m.startsDir(), name))
		if reason, ok := strings.CutPrefix(string(text), name+"\n"); ok {
			s.Last.Reason = reason
		}
	} else if info, statErr := os.Lstat(m.run.dir); statErr == nil && info.ModTime().Equal(noRoomDate) {
		s.Last.Kind = RefusedFull
		s.Last.After, err = m.run.Latest()
	}
	return s, err
}

func (m memory) ChangeStarts(ctx context.Context, change func(Starts) Starts) error {
	if err := m.run.CheckOwner(); err != nil {
		return err
	}
	for ctx.Err() == nil {
		old, name, err := m.readStarts()
		next := change(old)
		if err != nil || next == old {
			return err
		}
		path := filepath.Join(m.startsDir(), next.name())
		if name == "" { // It is made without the change, so that a rival who does the same loses no count.
			if err = m.createStarts(Starts{First: next.First}); IsFull(err) && next.Last.Kind != "" {
				return os.Chtimes(m.run.dir, time.Time{}, noRoomDate)
			} else if err != nil {
				return err
			}
		} else if err = os.Rename(filepath.Join(m.startsDir(), name), path); !errors.Is(err, fs.ErrNotExist) {
			if f, err := os.OpenFile(path, os.O_WRONLY|os.O_TRUNC|syscall.O_NONBLOCK, 0); err == nil {
				_, _ = f.WriteString(next.name() + "\n" + next.Last.Reason)
				_ = f.Close()
			}
			return err
		}
	}
	return ctx.Err()
}

// createStarts makes the file unless there is one. The directory appears with the file in it, so that
// rivals cannot make two.
func (m memory) createStarts(s Starts) error {
	draft := filepath.Join(m.run.dir, trashPrefix+"starts-"+rand.Text()) // The next removal deletes one that a kill has left.
	if err := os.Mkdir(draft, 0o700); err != nil {
		return err
	}
	err := os.WriteFile(filepath.Join(draft, s.name()), nil, 0o600)
	if err == nil {
		err = syscall.Rename(draft, m.startsDir()) // Unlike os.Rename, it replaces an empty directory.
	}
	if err != nil {
		_ = removeFlat(draft)
	}
	if _, name, _ := m.readStarts(); name != "" {
		return nil
	}
	return cmp.Or(err, fs.ErrNotExist)
}
