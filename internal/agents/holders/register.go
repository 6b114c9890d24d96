// Package holders records the conversations of coding agents in a store. An agent's hooks register
// each conversation. Its shell and its MCP server look that up, so that all three claim as one
// holder. The hooks also keep here what each conversation has read and edited. docs/formats.md
// describes the files.
//
// No lease depends on these files, so nothing here is synced.
package holders

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fencepost/fencepost/internal/storedir"
	"github.com/fencepost/fencepost/internal/sys/draft"
	"github.com/fencepost/fencepost/internal/sys/process"
)

// A Holder is one conversation of one running agent, with its subagents.
type Holder struct {
	Agent        string `json:"agent"`
	Conversation string `json:"conversation"`
	// PID, Started and Space are the agent's process, as in process.Identity.
	PID     int    `json:"pid"`
	Started uint64 `json:"started,string"`
	Space   string `json:"space"`
	// Since is when a hook first reported the conversation.
	Since time.Time `json:"since"`
	// Inherited is the FENCEPOST_HOLDER with which the agent itself was started.
	Inherited string `json:"inherited,omitempty"`
}

// ID is the holder's name in leases. It has the pid in it, because two processes can
// resume one conversation.
func (h Holder) ID() string { return fmt.Sprintf("%s:%s@%d", h.Agent, h.Conversation, h.PID) }

// SubHolder returns the holder's id for a claim in which the model gave a name of its own, as each
// subagent may. Sub-holders exclude one another, but the agent's hooks treat all their leases as
// the agent's.
func (h Holder) SubHolder(name string) string {
	if name == "" || Includes(h.ID(), name) {
		return cmp.Or(name, h.ID())
	}
	return h.ID() + "/" + name
}

// Includes reports whether holder is id, or one of its sub-holders.
func Includes(id, holder string) bool {
	rest, ok := strings.CutPrefix(holder, id)
	return ok && id != "" && (rest == "" || rest[0] == '/')
}

// Owner is the name that others are shown.
func (h Holder) Owner() string { return fmt.Sprintf("%s (pid %d)", h.Agent, h.PID) }

// OwnerOf returns the name that is shown for a holder's id, even after the holder has gone.
func OwnerOf(id string) string {
	agent, rest, _ := strings.Cut(id, ":")
	at := strings.LastIndexByte(rest, '@')
	if pid, err := strconv.Atoi(rest[at+1:]); err == nil && at >= 0 {
		return Holder{Agent: agent, PID: pid}.Owner()
	}
	return id
}

// Process returns the agent's process.
func (h Holder) Process() process.Identity {
	return process.Identity{PID: h.PID, Started: h.Started, Space: h.Space}
}

// A Register is the part of one store that is about agents.
type Register struct{ dir string }

// In returns a store's register. It touches no file.
func In(store string) Register { return Register{filepath.Join(store, "agents")} }

const (
	holdersDir = "holders"
	changesDir = "changes"
	ranDir     = "ran"
	holderFile = "holder"

	// maxAge is how long a holder is remembered after its last hook, and a change after it was
	// made.
	maxAge     = 24 * time.Hour
	maxHolders = 256
	// maxFiles bounds a holder's memory, and a store's list of changes.
	maxFiles = 2000
)

// An Entry is a holder's directory in a register.
type Entry struct {
	Holder
	register Register
	dir      string
}

// Entry returns the entry for h, which need not be registered.
func (r Register) Entry(h Holder) Entry {
	name := strconv.Itoa(h.PID) + "-" + nameOf(h.ID()+" "+strconv.FormatUint(h.Started, 10)+" "+h.Space)
	return Entry{h, r, filepath.Join(r.dir, holdersDir, name)}
}

// Touch records that the holder is active now, and reports whether it is registered.
func (e Entry) Touch() bool { return touch(filepath.Join(e.dir, holderFile)) == nil }

// Join registers the holder, unless it is registered.
func (e Entry) Join() error {
	if e.Touch() {
		return nil
	}
	return e.register.put(filepath.Join(e.dir, holderFile), e.Holder)
}

// Leave forgets the holder, with all that it has seen.
func (e Entry) Leave() {
	_ = os.Remove(filepath.Join(e.dir, holderFile))
	_ = os.RemoveAll(e.dir) // If this fails, Prune removes the rest later.
}

// Registered returns the holder as it was first recorded.
func (e Entry) Registered() (Holder, bool) { return get[Holder](filepath.Join(e.dir, holderFile)) }

// All lists the holders whose agents are not known to be dead, the one last active first.
func (r Register) All() []Entry {
	var live []Entry
	for _, file := range list(filepath.Join(r.dir, holdersDir), "", holderFile) {
		if h, ok := get[Holder](file.path); ok && file.age() < maxAge && !h.Process().Dead() {
			live = append(live, Entry{h, r, filepath.Dir(file.path)})
		}
	}
	return live
}

// Exists reports whether a hook has ever run for the store.
func (r Register) Exists() bool { return exists(r.dir) }

// Find returns the living holder that has an id, or a sub-holder with it.
func (r Register) Find(id string) (Entry, bool) {
	for _, e := range r.All() {
		if Includes(e.ID(), id) {
			return e, true
		}
	}
	return Entry{}, false
}

// Of is All for the conversations of one process.
func (r Register) Of(p process.Identity) []Entry {
	return slices.DeleteFunc(r.All(), func(e Entry) bool { return e.Process() != p })
}

// Prune removes what dead and long idle holders left, and the oldest changes.
func (r Register) Prune() {
	live := r.All()
	live = live[:min(len(live), maxHolders)]
	for _, file := range list(filepath.Join(r.dir, holdersDir), "", "") {
		if slices.ContainsFunc(live, func(e Entry) bool { return e.dir == file.path }) {
			continue
		}
		// A young directory may be that of a holder who has joined since All looked.
		if h, ok := get[Holder](filepath.Join(file.path, holderFile)); ok && h.Process().Dead() || file.age() > time.Minute {
			_ = os.RemoveAll(file.path)
		}
	}
	trim(filepath.Join(r.dir, changesDir), "", maxFiles)
}

// Ran records that an agent's hook is running now.
func (r Register) Ran(agent string) error { return r.mark(filepath.Join(r.dir, ranDir, agent)) }

// LastRan returns when an agent's hook last ran for a store, if it ever has.
func LastRan(store, agent string) (time.Time, bool) {
	info, err := os.Stat(filepath.Join(In(store).dir, ranDir, agent))
	if err != nil {
		return time.Time{}, false
	}
	return info.ModTime(), true
}

// nameOf turns any text into a file's name.
func nameOf(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:12])
}

func touch(path string) error { return os.Chtimes(path, time.Now(), time.Now()) }

// mark touches a file, and creates it if need be.
func (r Register) mark(path string) error {
	if touch(path) == nil {
		return nil
	}
	return r.write(path, nil)
}

func (r Register) put(path string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return r.write(path, append(data, '\n'))
}

// write replaces a file in one step, since hooks of one holder run at the same time.
func (r Register) write(path string, data []byte) error {
	name := draft.Name(path + ".")
	options := draft.Options{Prepare: func(*os.File) error { storedir.Share(name); return nil }}
	place := func() error { return replace(name, path) }
	err := draft.Place(name, data, options, place)
	if errors.Is(err, fs.ErrNotExist) {
		if err = r.makeDirs(filepath.Dir(path)); err == nil {
			err = draft.Place(name, data, options, place)
		}
	}
	return err
}

func (r Register) makeDirs(dir string) error {
	if len(dir) <= len(r.dir) {
		return storedir.EnsureSubdir(r.dir)
	}
	if err := r.makeDirs(filepath.Dir(dir)); err != nil {
		return err
	}
	return storedir.EnsureInner(dir)
}

// get reads a JSON file. A file that cannot be read counts as missing.
func get[T any](path string) (value T, ok bool) {
	data, err := os.ReadFile(path)
	ok = err == nil && json.Unmarshal(data, &value) == nil
	return value, ok
}

type dated struct {
	path string
	time time.Time
}

func (d dated) age() time.Duration { return time.Since(d.time) }

// list returns the entries of dir that have a prefix, or the file inner in each, newest first.
func list(dir, prefix, inner string) []dated {
	entries, _ := os.ReadDir(dir)
	var files []dated
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), prefix) {
			continue
		}
		path := filepath.Join(dir, entry.Name(), inner)
		if info, err := os.Lstat(path); err == nil {
			files = append(files, dated{path, info.ModTime()})
		}
	}
	slices.SortFunc(files, func(a, b dated) int { return cmp.Or(b.time.Compare(a.time), cmp.Compare(a.path, b.path)) })
	return files
}

// trim keeps the newest files that have a prefix, and none older than maxAge.
func trim(dir, prefix string, keep int) {
	for i, file := range list(dir, prefix, "") {
		if i >= keep || file.age() > maxAge {
			_ = os.Remove(file.path)
		}
	}
}
