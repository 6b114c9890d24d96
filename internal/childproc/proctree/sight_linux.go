package proctree

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/fencepost/fencepost/internal/sys/bootclock"
	"github.com/fencepost/fencepost/internal/sys/procfs"
)

// A scan that finds nothing proves something only if it could have seen the tree. This file
// decides that, from the boot and the PID namespace that the tree ran in.

// firstPIDNamespace is the one that every kernel starts with. It sees all processes.
const firstPIDNamespace = "pid:[4026531836]"

var errMaskedBoot = errors.New("it ran under another boot id, and the one here is a container's, which does not show a restart; use this store from outside the container")

// ErrForeignProc says why a tree's [Marks.PIDNamespace] could not be recorded.
var ErrForeignProc = errors.New("/proc is missing, or shows another PID namespace")

func machineAndBoot() (machine, boot string) {
	boot, masked := bootclock.BootID()
	if masked {
		return maskedPrefix + bootclock.MachineID(), boot
	}
	return bootclock.MachineID(), boot
}

func (m Marks) fromThisBoot() bool {
	boot, _ := bootclock.BootID()
	return m.Boot != "" && m.Boot == boot
}

// pidNamespace is empty if /proc is missing or shows another namespace's pids.
func pidNamespace() string {
	if !procfs.ShowsOurPids() {
		return ""
	}
	name, _ := os.Readlink("/proc/self/ns/pid")
	return name
}

// checkSamePids returns nil if the tree's pids mean here what they meant there.
func (m Marks) checkSamePids() error {
	switch boot, masked := bootclock.BootID(); {
	case m.fromAnotherBoot() && masked && !m.masked():
		// ErrOutOfSight would allow a weaker proof, but outside the container a real one can be had.
		return errMaskedBoot
	case m.Boot == "" || boot == "":
		return fmt.Errorf("%w: the boot id is hidden here, or was where it ran", ErrOutOfSight)
	case m.Boot != boot:
		return fmt.Errorf("%w: it ran under another boot id", ErrOutOfSight)
	case pidNamespace() == "":
		return fmt.Errorf("%w: %w", ErrOutOfSight, ErrForeignProc)
	case m.PIDNamespace != pidNamespace():
		return fmt.Errorf("%w: it ran in another PID namespace, which only a command outside every sandbox and container can search", ErrOutOfSight)
	}
	return nil
}

// visibleFromFirstNamespace reports whether a scan from here covers the tree, whichever PID namespace
// it ran in. Only the kernel's first namespace is known to contain every other. From any
// other, a sibling namespace that is alive looks just like a nested one that has ended.
func (m Marks) visibleFromFirstNamespace() bool {
	_, masked := bootclock.BootID()
	return !masked && m.fromThisBoot() && pidNamespace() == firstPIDNamespace
}

// checkVisible returns nil if every process of the tree's PID namespace has a pid here.
func (m Marks) checkVisible() error {
	if err := m.checkSamePids(); err != nil && !m.visibleFromFirstNamespace() {
		return err
	}
	return nil
}

// checkScanIsProof returns nil if a scan that finds nothing means there is nothing.
func (m Marks) checkScanIsProof() error {
	if !m.Sticky {
		return fmt.Errorf("%w: where it ran, %w", ErrOutOfSight, ErrNoLimitMark)
	}
	if _, err := procfs.Read(1, "stat"); err != nil || procfs.HidesProcesses() {
		return fmt.Errorf("%w: /proc hides processes", ErrOutOfSight)
	}
	return nil
}

// CheckProc returns nil if /proc shows every process of this PID namespace.
func CheckProc() error {
	if pidNamespace() == "" {
		return ErrForeignProc
	}
	return Marks{Sticky: true}.checkScanIsProof()
}

// BootIsOver reports whether the tree ran under another boot id, and nothing here
// shows that boot to be alive. It may have been another machine's.
//
// Another id alone proves nothing, since a container can have its own.
func (m Marks) BootIsOver() bool {
	if _, masked := bootclock.BootID(); masked || !m.fromAnotherBoot() {
		return false
	}
	here := pidNamespace()
	seesItsProcesses := here != "" && (here == m.PIDNamespace || here == firstPIDNamespace) && m.checkScanIsProof() == nil
	if m.masked() && !seesItsProcesses {
		return false // the container may be running beside us
	}
	alive, err := m.newScan().search(nil, doNothing)
	return err == nil && len(alive) == 0
}

// CheckNamespaceEnded returns nil if the PID namespace that the tree ran in has ended, and
// with it every process in there, marked or not. member is a process that was in it.
//
// A namespace lives as long as its init, which is its oldest process. The kernel gives the
// name of one that has ended to a later one, so an init that is younger than member is
// another namespace's, whatever its name.
func (m Marks) CheckNamespaceEnded(member Process) error {
	if err := cmp.Or(m.checkVisible(), m.checkScanIsProof()); err != nil {
		return err
	}
	if m.PIDNamespace == "" || member.Started == 0 {
		return errors.New("its PID namespace is not on record")
	}
	pids, err := listPids()
	if err != nil {
		return err
	}
	for _, pid := range pids {
		name, err := namespaceOfInit(pid, member.Started)
		switch {
		case err != nil && !vanished(err):
			return fmt.Errorf("pid %d may be the init of its PID namespace: %w", pid, err)
		case name == m.PIDNamespace:
			return fmt.Errorf("its PID namespace lives on, with pid %d as its init", pid)
		}
	}
	return nil
}

// namespaceOfInit returns "" unless pid is the live init of a namespace, and started no
// later than latest.
func namespaceOfInit(pid int, latest uint64) (string, error) {
	stat, err := readStat(pid)
	if err != nil || stat.Dead || stat.Started > latest {
		return "", err
	}
	if pid == 1 { // its link may be closed to us, but it is our own
		return pidNamespace(), nil
	}
	status, err := procfs.Read(pid, "status")
	_, row, found := strings.Cut(string(status), "\nNSpid:")
	row, _, _ = strings.Cut(row, "\n")
	if err != nil || found && !strings.HasSuffix(row, "\t1") {
		return "", err
	}
	return os.Readlink(procfs.Path(pid, "ns/pid"))
}
