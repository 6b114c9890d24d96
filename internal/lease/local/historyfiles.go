package local

import (
	"errors"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/fencepost/fencepost/internal/lease/leaselog"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/lease/wire"
	"github.com/fencepost/fencepost/internal/redact"
	"github.com/fencepost/fencepost/internal/storedir"
)

// History keeps what happened to leases after the log has forgotten it. Recording an event costs no
// extra write: events are worked out as the log is replayed, and whoever replaces a segment appends
// that segment's events to the files here. No lease depends on these files, so nothing is synced,
// and a failure to write is ignored. docs/formats.md describes the format.

const (
	// maxHistorySize bounds the bytes in a historyDir. Processes that append at the same moment can
	// exceed it by a frame each.
	maxHistorySize = 4 << 20

	keptFiles      = 4
	unfinishedSize = 256 << 10
	fileSize       = (maxHistorySize - unfinishedSize) / keptFiles
	draftPrefix    = "new-"
)

// A historyDir is the path of a store's history. It holds files with rising numbers for names.
type historyDir string

// historyIn returns the history of the store at that path.
func historyIn(store string) historyDir { return historyDir(filepath.Join(store, "history")) }

func (d historyDir) path(number int) string { return filepath.Join(string(d), strconv.Itoa(number)) }

// list returns the files' numbers, lowest first, and the drafts.
func (d historyDir) list() (numbers []int, drafts []fs.DirEntry, err error) {
	entries, err := os.ReadDir(string(d))
	for _, entry := range entries {
		if n, err := strconv.ParseUint(entry.Name(), 10, 30); err == nil && strconv.Itoa(int(n)) == entry.Name() {
			numbers = append(numbers, int(n))
		} else if strings.HasPrefix(entry.Name(), draftPrefix) {
			drafts = append(drafts, entry)
		}
	}
	slices.Sort(numbers)
	return numbers, drafts, err
}

// isAbsent reports whether err means that there is no history at a path.
func isAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, storedir.ErrNotRegular) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.ELOOP)
}

// readFrom returns what a file holds from an offset on.
func readFrom(path string, offset int64) ([]byte, error) {
	f, size, err := storedir.OpenRegular(path, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	data := make([]byte, max(min(size, maxHistorySize)-offset, 0))
	n, err := f.ReadAt(data, offset)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return data[:n], err
}

// keep adds the events of a segment that is about to be deleted. Several processes may
// do so for one segment: a [historyReader] drops the repeats.
func (d historyDir) keep(s segmentEvents) error {
	if len(s.Events) == 0 {
		return nil
	}
	if _, err := os.Stat(filepath.Dir(string(d))); err != nil {
		return err // the store was deleted, and must not be created again here
	}
	if err := storedir.EnsureSubdir(string(d)); err != nil {
		return err
	}
	numbers, drafts, err := d.list()
	if err != nil {
		return err
	}
	for _, draft := range drafts {
		if info, err := draft.Info(); err == nil && time.Since(info.ModTime()) > time.Minute {
			_ = os.Remove(filepath.Join(string(d), draft.Name()))
		}
	}
	unfinishedErr := d.updateUnfinished(s)
	for frame := range frames(s.Name, s.Boot, len(s.Events), func(i int) service.Event { return s.dated(s.Events[i]) }) {
		if numbers, err = d.add(numbers, frame); err != nil {
			break
		}
	}
	return errors.Join(unfinishedErr, err)
}

// add appends a frame to the newest file or, if that is full or cannot be opened, to
// a new one that takes the place of the oldest. It returns the numbers that are left.
func (d historyDir) add(numbers []int, frame []byte) ([]int, error) {
	newest := 0
	if len(numbers) > 0 {
		newest = numbers[len(numbers)-1]
		if f, size, err := storedir.OpenRegular(d.path(newest), os.O_WRONLY|os.O_APPEND); err == nil && size+int64(len(frame)) <= fileSize {
			return numbers, writeAndClose(f, frame)
		} else if err == nil {
			_ = f.Close()
		}
	}
	f, _, err := storedir.OpenRegular(d.path(newest+1), os.O_WRONLY|os.O_APPEND|os.O_CREATE)
	if err != nil {
		return numbers, err
	}
	storedir.Share(f.Name())
	for numbers = append(numbers, newest+1); len(numbers) > keptFiles; numbers = numbers[1:] {
		_ = os.Remove(d.path(numbers[0]))
	}
	return numbers, writeAndClose(f, frame)
}

func writeAndClose(f *os.File, data []byte) error {
	_, err := f.Write(data)
	return errors.Join(err, f.Close())
}

const (
	historyVersion = 1
	// frameSize is the size at which a frame takes no more events.
	frameSize = 32 << 10
	// maxNames bounds the bytes of one event's resources. Further ones are left out.
	maxNames = 64 << 10
)

// segmentEvents are the events of one segment of the log, in the order of its records. Every
// process works out the same ones, so a segment's name and a position identify an event.
type segmentEvents struct {
	Name, Boot string
	// Started is the date at which the boot's clock read zero.
	Started time.Time
	Events  []rules.Event
}

func (s *segmentEvents) dated(e rules.Event) service.Event {
	return service.Event{Event: e, Date: s.Started.Add(e.Clock)}
}

// A batch is what one frame of a history file holds: a run of one segment's events, of which the
// first is at position first.
type batch struct {
	segment, boot string
	first         int
	events        []service.Event
}

// frames encodes count events, each of which it gets from event.
func frames(segment, boot string, count int, event func(int) service.Event) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		const usualSize = 128
		events := make(wire.Writer, 0, min(count*usualSize, frameSize+8*usualSize))
		mask := masker()
		for first, i := 0, 0; i < count; i++ {
			e := mask(trimmed(event(i)))
			events.Int(max(e.Date.UnixMicro(), 0))
			e.Encode(&events)
			if len(events) < frameSize && i < count-1 {
				continue
			}
			head := wire.Writer{historyVersion}
			head.Text(segment)
			head.Text(boot)
			head.Int(int64(first))
			head.Int(int64(i + 1 - first))
			if !yield(leaselog.Frame(append(head, events...))) {
				return
			}
			first, events = i+1, events[:0]
		}
	}
}

// decodeBatch reports false for a frame that this version cannot read.
func decodeBatch(payload string) (batch, bool) {
	r := wire.NewReader(payload)
	if r.Byte() != historyVersion {
		return batch{}, false
	}
	b := batch{segment: r.Text(), boot: r.Text(), first: int(r.Int())}
	b.events = make([]service.Event, r.Count())
	for i := range b.events {
		b.events[i] = service.Event{Date: time.UnixMicro(r.Int()), Event: rules.DecodeEvent(&r)}
	}
	return b, r.End() == nil
}

// trimmed drops those of an event's resources that would take it over maxNames.
func trimmed(e service.Event) service.Event {
	size := 0
	for i := range e.Keys {
		size += len(e.Keys[i].Name) + len(e.Keys[i].Label)
		if size > maxNames && i > 0 {
			claim := *e.Claim
			claim.Keys, e.Claim = claim.Keys[:i], &claim
			break
		}
	}
	return e
}

// masker returns a function that hides the secrets in an event's reasons. Claims do that too, but
// a store may have been written by a release that did not. It is slow and reasons repeat, so the
// function remembers them.
func masker() func(service.Event) service.Event {
	mask := cached(redact.Text)
	return func(e service.Event) service.Event {
		if why := mask(e.Why); why != e.Why {
			claim := *e.Claim
			claim.Why, e.Claim = why, &claim
		}
		if e.Breakage != nil {
			e.Breakage = &rules.Breakage{Token: e.Token, By: e.Breakage.By, Why: mask(e.Breakage.Why)}
		}
		return e
	}
}
