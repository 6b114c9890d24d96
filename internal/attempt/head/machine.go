package head

import (
	"crypto/sha256"
	"encoding/hex"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
)

// Machine returns a name that this machine keeps when it restarts, and that a copy of its disk
// does not take along. It is "" if there is none, as outside Linux and in most containers.
//
// The system's machine id will not do: it is on the disk, so a clone would take the original's attempts for its
// own from before a restart. A hypervisor does give a clone new network addresses and a new firmware id.
func Machine() string {
	hostname, _ := os.Hostname()
	return machineIn(os.DirFS("/sys/class"), hostname)
}

func machineIn(classes fs.FS, hostname string) string {
	read := func(dir, name string) string {
		data, _ := fs.ReadFile(classes, path.Join(dir, name))
		return strings.TrimSpace(string(data))
	}
	const permanent = "0" // and not random, borrowed or set by a program

	ids := []string{read("dmi/id", "product_uuid")} // only root can read it
	devices, _ := fs.Glob(classes, "net/*/device")  // a bridge or a tunnel has none
	for _, device := range devices {
		if card := path.Dir(device); read(card, "addr_assign_type") == permanent {
			ids = append(ids, read(card, "address"))
		}
	}
	ids = slices.DeleteFunc(ids, func(id string) bool { return strings.Trim(id, "0:-") == "" })
	if len(ids) == 0 {
		return ""
	}
	slices.Sort(ids) // cards can be named in another order after a restart
	sum := sha256.Sum256([]byte(hostname + "\n" + strings.Join(ids, "\n")))
	return hex.EncodeToString(sum[:16])
}
