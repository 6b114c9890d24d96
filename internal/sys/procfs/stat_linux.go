package procfs

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// A Stat is what a stat file says of a process, or of one of its threads.
type Stat struct {
	Name    string // the kernel's short one
	Parent  int
	Started uint64 // in clock ticks since the boot
	Ticks   uint64 // of processor time that it has used
	Threads uint64
	Faults  uint64 // every exec adds to this count of page faults
	Handled uint64 // has bit N-1 set if it has a handler for signal N, up to 31

	Running bool // it is on a processor, or waits for one
	Stopped bool // by a signal
	Exiting bool // its first thread is ending, or has ended
	Dead    bool // no thread of it can run again
	Kernel  bool // it is a thread of the kernel
	Thread  bool // the pid is that of a further thread of some process

	// Loaded is false in the middle of an exec, and once the thread has let go of
	// its memory.
	Loaded   bool
	EmptyEnv bool // it was given no variables, or does not let us see them
}

// StatOf reads the stat file of a process.
func StatOf(pid int) (Stat, error) { return ReadStat(Path(pid, "stat")) }

// ReadStat reads a stat file. With an error, the Stat is zero.
func ReadStat(path string) (Stat, error) {
	data, err := ReadFile(path)
	if err != nil {
		return Stat{}, err
	}
	stat, err := parseStat(data)
	if err != nil {
		return Stat{}, fmt.Errorf("cannot parse %s: %w", path, err)
	}
	return stat, nil
}

// These are the places of the fields that follow the name.
const (
	state, parent, flags, faults, userTime, systemTime, threads, started = 0, 1, 6, 7, 11, 12, 17, 19
	codeStart, handled, exitSignal, envStart, envEnd                     = 23, 31, 35, 47, 48
)

// These are bits of the flags.
const pfExiting, pfKthread = 0x4, 0x200000

func parseStat(data []byte) (_ Stat, err error) {
	// The name may hold anything, parentheses and spaces too.
	open, end := bytes.IndexByte(data, '('), bytes.LastIndexByte(data, ')')
	fields := strings.Fields(string(data[end+1:]))
	if open < 0 || end < open || len(fields) <= envEnd {
		return Stat{}, errors.New("it has too few fields")
	}
	number := func(field int) uint64 {
		n, parseErr := strconv.ParseUint(fields[field], 10, 64)
		err = errors.Join(err, parseErr)
		return n
	}
	stat := Stat{
		Handled: number(handled),
		Name:    string(data[open+1 : end]), Parent: int(number(parent)), Started: number(started),
		Ticks: number(userTime) + number(systemTime), Threads: number(threads), Faults: number(faults),

		Running: fields[state] == "R",
		Stopped: fields[state] == "T",
		Exiting: number(flags)&pfExiting != 0,
		// A process whose first thread has ended shows as a zombie while the others run.
		Dead:   strings.ContainsAny(fields[state], "ZX") && number(threads) <= 1,
		Kernel: number(flags)&pfKthread != 0,
		Thread: fields[exitSignal] == "-1",

		// An exec sets the address of the code after it has laid out the environment.
		Loaded:   fields[codeStart] != "0",
		EmptyEnv: fields[envStart] == fields[envEnd],
	}
	return stat, err
}
