package reconcile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/attemptfence"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/pin"
)

func isOnOverlay(id attemptfence.Identity) bool {
	var volume unix.Statfs_t
	return unix.Statfs(id.Path(), &volume) == nil && volume.Type == unix.OVERLAYFS_SUPER_MAGIC
}

// closeRemountedFence is TryFence for a fence on an overlay that has been mounted again, as when
// a container restarts.
//
// A lock that was taken through the old mount stops nobody who comes through the new one.
// So closing the fence from here counts only if the container that used the old mount is
// gone, and nobody else has a lock on the file.
func closeRemountedFence(setup journal.Setup) error {
	explain := func(cause error) error {
		return fmt.Errorf("the overlay that holds its fence has been mounted again, and the old mount may still be in use: %w", cause)
	}
	if err := setup.Marks.CheckNamespaceEnded(setup.Controller); err != nil {
		return explain(err)
	}
	id, err := underPresentDevice(setup.Fence)
	if err != nil {
		return err
	}
	if err := checkUnlocked(id); err != nil {
		return explain(err)
	}
	if _, err := attemptfence.TryFence(id); err != nil {
		return err
	}
	// A worker may have joined between the two steps. From now on any is refused.
	if err := checkUnlocked(id); err != nil {
		return explain(err)
	}
	return nil
}

// underPresentDevice returns id with the device number that its file has at present. The inode and
// the nonce in the file still have to match.
func underPresentDevice(id attemptfence.Identity) (attemptfence.Identity, error) {
	info, statErr := pin.Lstat(id.Path())
	data, jsonErr := id.MarshalJSON()
	var members map[string]json.RawMessage
	if err := errors.Join(statErr, jsonErr, json.Unmarshal(data, &members)); err != nil {
		return id, err
	}
	members["dev"] = fmt.Appendf(nil, `"%d"`, info.Dev)
	data, err := json.Marshal(members)
	if err != nil {
		return id, err
	}
	return attemptfence.ParseIdentity(data)
}

// checkUnlocked returns an error if the fence's file is locked through any mount. Each holder has a lock
// that belongs to an open file and not to a process, so /proc/locks lists it in every PID namespace. Only
// the inode is compared, because the list need not give the device number that an overlay gives to stat.
func checkUnlocked(id attemptfence.Identity) error {
	return checkUnlisted(id.Ino(), func() ([]byte, error) { return os.ReadFile("/proc/locks") })
}

// checkUnlisted returns nil once two lists in a row are equal and have no lock on the inode. One is not enough:
// the kernel gives the list in pieces, and skips a lock if an earlier one goes away between two pieces.
func checkUnlisted(inode uint64, listLocks func() ([]byte, error)) error {
	const mostLists = 50
	var last []byte
	for i := range mostLists {
		locks, err := listLocks()
		switch {
		case err != nil:
			return err
		case bytes.Contains(locks, fmt.Appendf(nil, ":%d ", inode)):
			return attemptfence.ErrHeld
		case i > 0 && bytes.Equal(locks, last):
			return nil
		}
		last = locks
	}
	return errors.New("the list of locks keeps changing; try again")
}
