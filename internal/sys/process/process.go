// Package process looks at a process that need not be a child of this one: whether it still
// runs, who its parent is, and what program it is.
package process

import (
	"math"
	"path/filepath"
	"strings"
)

// An Identity names a process by its pid and start time, so that a later process with the same
// pid is not taken for it. Its JSON is a stored format.
type Identity struct {
	PID     int    `json:"pid"`
	Started uint64 `json:"started,string"`
	// Space names the namespaces in which those two were read. It is "" if they could
	// not be, and then nothing shows the process dead.
	Space string `json:"space"`
}

// A life is what the system says of a pid.
type life int

const (
	unknown life = iota
	alive
	dead
)

// Find reports false if no running process has that pid.
func Find(pid int) (Identity, bool) {
	if pid <= 0 || pid > math.MaxInt32 {
		return Identity{}, false
	}
	started, life := inspect(pid)
	if life != alive {
		return Identity{PID: pid}, life == unknown
	}
	return Identity{pid, started, space()}, true
}

// Dead reports whether there is proof that p has ended.
func (p Identity) Dead() bool {
	if p.Space == "" || p.Space != space() {
		return false
	}
	started, life := inspect(p.PID)
	return life == dead || life == alive && started != p.Started
}

// baseName turns a program's path into its name on any system.
func baseName(path string) string {
	name := strings.ToLower(filepath.Base(strings.TrimSuffix(path, " (deleted)")))
	name, _, _ = strings.Cut(strings.TrimSuffix(name, ".exe"), "-5.") // as in zsh-5.9
	return name
}
