package journal

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/fencepost/fencepost/internal/childproc/drain"
)

// These records are about an attempt's work in servers. Their JSON is a stored format. Most attempts
// have none of them.

// A Cover is one with which an attempt was started.
type Cover struct {
	Name string `json:"name"`
	// Server tells the server that the cover reached from any other.
	Server string `json:"server"`
}

// Connections is how the drain of a tree that was signalled stands. The keeper writes it, and
// replaces it as servers hang up. Once the fence is closed, only Accepted can change.
type Connections struct {
	drain.State
	// Accepted is an operator's word that a strict recovery may go on past a success with GivenUp.
	Accepted bool `json:"accepted,omitempty"`
}

// Missed lists the covers that have seen none of the job's work, although the job had a connection
// to their server. Only the controller writes it, and replaces it if they see some after all.
type Missed struct {
	// Peers are those connections, by the cover's name.
	Peers map[string]string `json:"peers"`
}

// Swept lists what covers found still at work once the tree was gone. It is written before that is
// stopped, so that a crash cannot make unfinished work pass for none.
type Swept struct {
	Work []Leftover `json:"work"`
}

func (Connections) name() string { return "connections" }
func (Missed) name() string      { return "missed" }
func (Swept) name() string       { return "swept" }

// RecordConnections writes or replaces that record. Like PublishBesideTree, it frees no spare file.
func (a Attempt) RecordConnections(c Connections) error { return a.replaceBesideTree(c) }

// RecordMissed writes or replaces that record.
func (a Attempt) RecordMissed(missed Missed) error { return a.replaceBesideTree(missed) }

func (a Attempt) replaceBesideTree(r record) error {
	if err := placeRecord(a, r, os.Rename); err != nil {
		return err
	}
	return a.Sync()
}

// startedPrefix and a name make up the name of an empty file.
const startedPrefix = "started-"

// NoteStarted notes that the job is about to start something in a container engine. It is not
// synced, since a power failure ends what runs in a container too.
func (a Attempt) NoteStarted(name string) error {
	return os.WriteFile(filepath.Join(a.Dir, startedPrefix+name), nil, 0o600)
}

// Started returns the names that NoteStarted was given.
func (a Attempt) Started() (started []string, err error) {
	names, err := list(a.Dir)
	for _, name := range names {
		if rest, ok := strings.CutPrefix(name, startedPrefix); ok {
			started = append(started, rest)
		}
	}
	return started, err
}

// Covers returns those of an attempt whose command may have started.
func (r Records) Covers() []Cover {
	if setup := r.Setup(); r.Workspace != nil && setup != nil && setup.About != nil {
		return setup.About.Covers
	}
	return nil
}

// Stopped lists the processes that the command left behind, and the work that covers found. Both
// had to be stopped.
func (r Records) Stopped() (stopped []Leftover) {
	if r.Exit != nil {
		stopped = append(stopped, r.Exit.Stopped...)
	}
	if r.Swept != nil {
		stopped = append(stopped, r.Swept.Work...)
	}
	return stopped
}
