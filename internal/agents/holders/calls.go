package holders

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// Each of these lists has a directory to itself in a holder's, since hooks read them often.
const (
	callsDir  = "calls"
	wantedDir = "wanted"
	notesDir  = "notes"
)

// A Kind is what a call does.
type Kind string

// The kinds.
const (
	Reading Kind = "read"
	Editing Kind = "edit"
	Running Kind = "command"
)

// A Call is a tool's call that is under way, as the hook before it leaves it for the hook after it.
type Call struct {
	Kind Kind `json:"kind"`
	// By is the holder's id.
	By string `json:"-"`
	// Dir is where a command starts.
	Dir string `json:"dir,omitempty"`
	// Versions has the versions of some files before the call, by path.
	Versions map[string]string `json:"stamps,omitempty"`
	// Named are the files and directories that it is meant to change, and Mentioned the other files that
	// it names. Discards, which is sorted, has the files that were saved because it discards changes.
	Named     []string `json:"named,omitempty"`
	Mentioned []string `json:"mentioned,omitempty"`
	Discards  []string `json:"discards,omitempty"`
}

func (e Entry) callFile(kind Kind, text string) string {
	return filepath.Join(e.dir, callsDir, string(kind)+"-"+nameOf(text))
}

// Begin records a call, which text tells from the holder's others of its kind.
func (e Entry) Begin(text string, call Call) error {
	if call.Kind == Running || isTimeToTrim(text) {
		trim(filepath.Join(e.dir, callsDir), "", maxOthers) // Not every call is followed by a hook.
	}
	return e.register.put(e.callFile(call.Kind, text), call)
}

// Finish ends a call, and returns what Begin recorded.
func (e Entry) Finish(kind Kind, text string) Call {
	var call Call
	if kind != Editing {
		call, _ = get[Call](e.callFile(kind, text))
	}
	_ = os.Remove(e.callFile(kind, text))
	call.Kind, call.By = kind, e.ID()
	return call
}

// ForgetCalls is Finish for all, since a call that the user rejects has no hook after it.
func (e Entry) ForgetCalls() {
	trim(filepath.Join(e.dir, callsDir), "", 0)
	e.Clear(Calling)
}

// everywhere returns the holder's entries in all of its stores.
func (e Entry) everywhere() []Entry {
	entries := []Entry{e}
	for _, store := range e.Linked() {
		entries = append(entries, In(store).Entry(e.Holder))
	}
	return entries
}

// Calls lists the calls that living holders have under way.
func (r Register) Calls() (calls []Call) {
	for _, holder := range r.All() {
		for _, e := range holder.everywhere() {
			for _, call := range getAll[Call](filepath.Join(e.dir, callsDir)) {
				call.By = e.ID()
				calls = append(calls, call)
			}
		}
	}
	return calls
}

// IsSilentFor reports whether the holder has had no hook for some time, and has no call under way. Only a
// command can last beyond later hooks: any other call that has had none after it was rejected.
func (e Entry) IsSilentFor(quiet time.Duration) bool {
	const clockTick = 20 * time.Millisecond // by which a new file's date may lag
	return !slices.ContainsFunc(e.everywhere(), func(e Entry) bool {
		info, err := os.Lstat(filepath.Join(e.dir, holderFile))
		return err == nil && (time.Since(info.ModTime()) < quiet || e.Is(Calling) ||
			slices.ContainsFunc(list(filepath.Join(e.dir, callsDir), "", ""), func(call dated) bool {
				return strings.HasPrefix(filepath.Base(call.path), string(Running)) || info.ModTime().Sub(call.time) < clockTick
			}))
	})
}

// Want records that the holder was refused a file.
func (e Entry) Want(path string) error { return e.add(wantedDir, path, path) }

// Got undoes Want.
func (e Entry) Got(path string) { _ = os.Remove(filepath.Join(e.dir, wantedDir, nameOf(path))) }

// Wanted lists the files that the holder was refused in this turn, and has not got since.
func (e Entry) Wanted() []string { return getAll[string](filepath.Join(e.dir, wantedDir)) }

// ForgetWanted is Got for all.
func (e Entry) ForgetWanted() { trim(filepath.Join(e.dir, wantedDir), "", 0) }

// LeaveNote keeps a text for the holder's model, in place of any earlier one on that subject.
func (e Entry) LeaveNote(subject, text string) error { return e.add(notesDir, subject, text) }

// TakeNotes returns what LeaveNote has kept, once.
func (e Entry) TakeNotes() (notes []string) {
	for _, file := range list(filepath.Join(e.dir, notesDir), "", "") {
		if text, ok := get[string](file.path); os.Remove(file.path) == nil && ok {
			notes = append(notes, text)
		}
	}
	return notes
}

// add puts a text in one of the holder's lists.
func (e Entry) add(dir, key, text string) error {
	trim(filepath.Join(e.dir, dir), "", maxOthers)
	return e.register.put(filepath.Join(e.dir, dir, nameOf(key)), text)
}
