package childproc

import (
	"errors"
	"fmt"
	"os"
	"strconv"
)

// keeperArg is the first argument of a keeper. The two ends of its Link and
// the command follow.
const keeperArg = "__keeper"

// IsKeeper reports whether args is the command line of a keeper.
func IsKeeper(args []string) bool { return len(args) > 4 && args[1] == keeperArg }

// A Link is one side's pipes between a wrapper and its keeper. Each reads an
// end of file when the other side is gone.
type Link struct{ In, Out *os.File }

func (l Link) close() {
	_ = l.In.Close()
	_ = l.Out.Close()
}

// A Keeper is the wrapper's handle on its keeper.
type Keeper struct {
	Link
	pid          int //nolint:unused,nolintlint // Only Linux looks into the keeper.
	wait, resume func()
}

// dutyVariable tells a keeper what it is for. Without it, keeperArg is an argument
// like any other, so whoever controls only a program's arguments cannot make it a keeper.
const dutyVariable = "FENCEPOST_KEEPER"

// A keeper runs whatever it is told to, so it must have no more rights than its caller.
var errPrivileged = fmt.Errorf("%w in a program that is set-user-id, set-group-id or has file capabilities", errors.ErrUnsupported)

// StartKeeper executes this program again as the keeper of command, with the
// marks in its environment. files are its descriptors from 0 on, or nil for this
// process's three streams. The program must call JoinWrapper as it starts.
func StartKeeper(duty string, command []string, files []*os.File, marks Marks) (*Keeper, error) {
	if privileged() {
		return nil, fmt.Errorf("start the keeper: %w", errPrivileged)
	}
	if files == nil {
		files = []*os.File{os.Stdin, os.Stdout, os.Stderr}
	}
	ours := new(Keeper)
	var theirs Link
	var downErr, upErr error
	theirs.In, ours.Out, downErr = os.Pipe()
	ours.In, theirs.Out, upErr = os.Pipe()
	defer theirs.close()

	err := errors.Join(downErr, upErr)
	if err == nil {
		err = spawnKeeper(ours, theirs, command, withVariables(os.Environ(), append(marks.variables(), dutyVariable+"="+duty)), files)
	}
	if err != nil {
		ours.close()
		return nil, fmt.Errorf("start the keeper: %w", err)
	}
	return ours, nil
}

func keeperArgs(in, out uintptr, command []string) []string {
	return append([]string{os.Args[0], keeperArg, fmt.Sprint(in), fmt.Sprint(out)}, command...)
}

// Resume wakes a keeper that was stopped by a signal. It must come before Wait.
func (k *Keeper) Resume() { k.resume() }

// Wait hangs up, and waits for the keeper to exit.
func (k *Keeper) Wait() {
	k.close()
	k.wait()
}

// JoinWrapper returns the keeper's side of the link, and its command, if this
// process was started as a keeper with that duty.
func JoinWrapper(duty string) (_ Link, command []string, ok bool) {
	if !IsKeeper(os.Args) || os.Getenv(dutyVariable) != duty || privileged() {
		return Link{}, nil, false
	}
	in, inErr := strconv.ParseUint(os.Args[2], 10, 32)
	out, outErr := strconv.ParseUint(os.Args[3], 10, 32)
	if errors.Join(inErr, outErr, os.Unsetenv(dutyVariable)) != nil {
		return Link{}, nil, false
	}
	return adoptLink(uintptr(in), uintptr(out)), os.Args[4:], true
}
