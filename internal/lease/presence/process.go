package presence

import "math"

// A Process is one that keeps no beacon, and is known by its pid and start time. Its JSON
// is part of a tree record.
type Process struct {
	PID     int    `json:"pid"`
	Started uint64 `json:"started,string"`
	// Space names the namespaces in which those two were read. It is "" if they could
	// not be, and then nothing shows the process dead.
	Space string `json:"space"`
}

// FindProcess reports false if no running process has that pid.
func FindProcess(pid int) (Process, bool) {
	if pid <= 0 || pid > math.MaxInt32 {
		return Process{}, false
	}
	started, life := inspect(pid)
	if life != Alive {
		return Process{PID: pid}, life == Unknown
	}
	return Process{pid, started, space()}, true
}

// Dead reports whether there is proof that p has ended.
func (p Process) Dead() bool {
	if p.Space == "" || p.Space != space() {
		return false
	}
	started, life := inspect(p.PID)
	return life == Dead || life == Alive && started != p.Started
}
