package holders

import (
	"os"
	"path/filepath"
	"strings"
	"time"
)

// Each kind of file in a holder's directory has a prefix.
const (
	seenPrefix     = "seen-"
	subagentPrefix = "subagent-"
	flagPrefix     = "is-"
	// Every hook lists the stores, so they have a directory to themselves.
	storesDir = "stores"

	// maxOthers bounds each of a holder's lists, but for that of the files it has seen.
	maxOthers = 64
)

// A Seen is what a holder knows of one file.
type Seen struct {
	Path string `json:"path"`
	// Digest is the hash of the content as the holder last read or wrote it, and Version is the
	// file's size and modification time then.
	Digest  string `json:"digest"`
	Version string `json:"stamp"`
	// Missed says that the file has had a change that the holder has not read. MissedBy
	// is who made it, if known, and Told says that the model has heard of it.
	Missed   bool   `json:"missed,omitempty"`
	MissedBy string `json:"missedBy,omitempty"`
	Told     bool   `json:"told,omitempty"`
	// Unread says that only Path and Edit are set: the holder has changed the file with a
	// command, and never been seen to read it.
	Unread bool `json:"unread,omitempty"`
	Edit
}

// An Edit says whether a holder has changed a file, and how.
type Edit struct {
	Edited bool `json:"edited,omitempty"`
	// ByCommand says that no edit tool has changed the file, so it may be a log or a scratch file.
	ByCommand bool `json:"byCommand,omitempty"`
}

func (e Entry) file(prefix, text string) string { return filepath.Join(e.dir, prefix+nameOf(text)) }

// Seen returns what the holder knows of the file with a canonical name, and whether that
// includes any content.
func (e Entry) Seen(name string) (_ Seen, known bool) {
	seen, ok := get[Seen](e.file(seenPrefix, name))
	return seen, ok && !seen.Unread
}

// Remember replaces what the holder knows of a file.
func (e Entry) Remember(name string, seen Seen) error {
	if isTimeToTrim(name) {
		trim(e.dir, seenPrefix, maxFiles)
	}
	return e.register.put(e.file(seenPrefix, name), seen)
}

// isTimeToTrim is true of one name in 256. Trimming only then bounds a list even in a turn that
// never ends, and yet few hooks have to read the directory.
func isTimeToTrim(name string) bool { return strings.HasPrefix(nameOf(name), "00") }

// getAll reads each JSON file in a directory, newest first.
func getAll[T any](dir string) (values []T) {
	for _, file := range list(dir, "", "") {
		if value, ok := get[T](file.path); ok {
			values = append(values, value)
		}
	}
	return values
}

// A Change is the last edit that any holder made to a file.
type Change struct {
	By Holder    `json:"by"`
	At time.Time `json:"at"`
	// Version describes the file after it.
	Version string `json:"stamp"`
	// ByCommand says that the shell made it, and no edit tool.
	ByCommand bool `json:"byCommand,omitempty"`
}

// LastChange returns the last edit of the file with a canonical name.
func (r Register) LastChange(name string) (Change, bool) {
	return get[Change](filepath.Join(r.dir, changesDir, nameOf(name)))
}

// Changed records that the holder has just edited a file.
func (e Entry) Changed(name, version string, byCommand bool) error {
	dir := filepath.Join(e.register.dir, changesDir)
	if isTimeToTrim(name) {
		trim(dir, "", maxFiles)
	}
	return e.register.put(filepath.Join(dir, nameOf(name)), Change{e.Holder, time.Now(), version, byCommand})
}

// Link records that the holder also uses another store.
func (e Entry) Link(store string) error {
	if touch(filepath.Join(e.dir, storesDir, nameOf(store))) == nil {
		return nil
	}
	return e.add(storesDir, store, store)
}

// Linked lists the holder's other stores.
func (e Entry) Linked() []string { return getAll[string](filepath.Join(e.dir, storesDir)) }

// SubagentActive records that one of the holder's subagents is at work.
func (e Entry) SubagentActive(id string) error {
	if touch(e.file(subagentPrefix, id)) == nil {
		return nil
	}
	trim(e.dir, subagentPrefix, maxOthers)
	return e.register.write(e.file(subagentPrefix, id), nil)
}

// SubagentEnded undoes SubagentActive.
func (e Entry) SubagentEnded(id string) { _ = os.Remove(e.file(subagentPrefix, id)) }

// ForgetSubagents is SubagentEnded for all.
func (e Entry) ForgetSubagents() { trim(e.dir, subagentPrefix, 0) }

// HasSubagent reports whether id is that of one of the holder's subagents.
func (e Entry) HasSubagent(id string) bool { return exists(e.file(subagentPrefix, id)) }

// SubagentsBusy reports whether a subagent that has not ended was active within a time.
func (e Entry) SubagentsBusy(within time.Duration) bool {
	files := list(e.dir, subagentPrefix, "")
	return len(files) > 0 && files[0].age() < within
}

// A Flag is a fact that one hook leaves for later ones.
type Flag string

// The flags.
const (
	// Stopped says that the turn has ended, and only subagents are at work.
	Stopped Flag = "stopped"
	// Calling says that the conversation is in a call to the MCP server.
	Calling Flag = "calling"
)

func (e Entry) flag(f Flag) string { return filepath.Join(e.dir, flagPrefix+string(f)) }

// Set sets a flag.
func (e Entry) Set(f Flag) error { return e.register.mark(e.flag(f)) }

// Clear clears a flag.
func (e Entry) Clear(f Flag) {
	if e.Is(f) {
		_ = os.Remove(e.flag(f))
	}
}

// Is reports whether a flag is set.
func (e Entry) Is(f Flag) bool { return exists(e.flag(f)) }

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
