package proctree

import (
	"fmt"
	"strings"
)

// A roster lists the processes that a keeper on macOS has seen in its tree. It is a stored
// format: lines of one length, each with a pid and a start time.
const rosterLineSize = 32

func rosterLine(p Process) []byte { return fmt.Appendf(nil, "%10d %20d\n", p.Pid, p.Started) }

// parseRoster leaves out any line that is not whole.
func parseRoster(data []byte) (procs []Process) {
	for line := range strings.Lines(string(data)) {
		var p Process
		if _, err := fmt.Sscan(line, &p.Pid, &p.Started); err == nil && p.Pid > 1 && string(rosterLine(p)) == line {
			procs = append(procs, p)
		}
	}
	return procs
}
