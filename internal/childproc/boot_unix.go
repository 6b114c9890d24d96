//go:build unix

package childproc

import (
	"strings"

	"github.com/fencepost/fencepost/internal/sys/bootclock"
)

// maskedPrefix starts the Machine of a tree that ran under a container's boot id.
const maskedPrefix = "masked:"

func (m Marks) masked() bool { return strings.HasPrefix(m.Machine, maskedPrefix) }

func (m Marks) fromAnotherBoot() bool {
	boot, _ := bootclock.BootID()
	return m.Boot != "" && boot != "" && m.Boot != boot
}

// EndedByReboot reports whether the tree ran in a boot of this machine that is over.
// dir is where the marks were stored: on a file system that two machines can mount,
// a cloned machine id would pass for a reboot.
func (m Marks) EndedByReboot(dir string) bool {
	machine := strings.TrimPrefix(m.Machine, maskedPrefix)
	return machine != "" && machine == bootclock.MachineID() && bootclock.OnOwnDisk(dir) && m.BootIsOver()
}

// StoredIn returns the marks to store in dir. If this machine only borrows that
// directory they name no machine, so that its owner cannot take them for its own.
func (m Marks) StoredIn(dir string) Marks {
	switch {
	case bootclock.OnOwnDisk(dir):
	case m.masked():
		m.Machine = maskedPrefix
	default:
		m.Machine = ""
	}
	return m
}
