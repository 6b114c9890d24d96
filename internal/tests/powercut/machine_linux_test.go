package powercut

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/sys/bootclock"
	"github.com/fencepost/fencepost/testhelpers"
)

const diskSize = 16 << 20

// A machine is a shell in namespaces of its own, and a disk: a loop device on an image in memory.
// The image has only what ext4 has sent to the device, and nothing of ext4's page cache. The mount
// and the device go with the test's descriptors, however the test ends.
type machine struct {
	t             *testing.T
	dir           string // where each boot mounts the disk
	image, device *os.File
	copy, again   []byte

	shell *testhelpers.Child // process 1, whose death kills all others; nil while the power is off
	disk  *os.Root           // keeps the disk mounted after that, since an unmount would sync it
	log   []string
}

func newMachine(t *testing.T) *machine {
	testhelpers.NeedRoot(t, "to mount")
	if bootclock.MachineID() == "" {
		testhelpers.Missing(t, "a machine id")
	}
	fd, err := unix.MemfdCreate("disk", unix.MFD_CLOEXEC)
	require.NoError(t, err)
	m := &machine{t: t, dir: testhelpers.TempDir(t), image: os.NewFile(uintptr(fd), "disk"), copy: make([]byte, diskSize), again: make([]byte, diskSize)}
	t.Cleanup(func() {
		if m.disk != nil {
			_ = m.disk.Close()
		}
		_, _ = m.device.Close(), m.image.Close()
		if t.Failed() {
			t.Log("on this disk:\n" + strings.Join(m.log, "\n"))
		}
	})
	require.NoError(t, m.image.Truncate(diskSize))
	testhelpers.Until(t, "no rival takes the free loop device first", func() bool {
		m.device, err = attach(m.image)
		return !errors.Is(err, unix.EBUSY)
	})
	if err != nil {
		testhelpers.Missing(t, "a loop device: "+err.Error())
	}
	m.format()
	if out, err := m.bootCommand().CombinedOutput(); err != nil {
		testhelpers.Missing(t, fmt.Sprintf("namespaces and mounts: %v: %s", err, out))
	}
	return m
}

func attach(image *os.File) (*os.File, error) {
	control, err := os.Open("/dev/loop-control")
	if err != nil {
		return nil, err
	}
	defer func() { _ = control.Close() }()
	n, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
	if err != nil {
		return nil, err
	}
	device, err := os.OpenFile(fmt.Sprint("/dev/loop", n), os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	config := unix.LoopConfig{Fd: uint32(image.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}}
	if err := unix.IoctlLoopConfigure(int(device.Fd()), &config); err != nil {
		return nil, errors.Join(err, device.Close())
	}
	return device, nil
}

func (m *machine) format() {
	out, err := exec.Command(testhelpers.Need(m.t, "mkfs.ext4"), "-qF", "-b4096", "-N8192", "-Elazy_itable_init=0", m.device.Name()).CombinedOutput()
	require.NoError(m.t, err, "%s", out)
	m.log = nil
}

// bootScript mounts the disk $1 on $2, which replays its journal, and gives the boot the id $3.
//
// With these options ext4 writes nothing unasked: it commits on no timer, and does not flush a file
// that replaces another. A file that is mounted on boot_id would be taken for a container's, which
// shows no restart. So that name leads to a file of /proc that is the namespace's own. Control
// groups are hidden, since those of a killed keeper would outlast the test. The uptime cannot be
// reset, so the records of trees, which are told from this boot's by their dates, are made older.
const bootScript = `set -e
mount -n -t ext4 -o commit=3600,noauto_da_alloc "$1" "$2"
mount -n -t proc proc /proc
mount -n -t tmpfs none /sys/fs/cgroup
mount -n -t tmpfs none /proc/sys/kernel/random
echo "$3" >/proc/sys/kernel/domainname
ln -s ../domainname /proc/sys/kernel/random/boot_id
cd "$2"
touch -c -d @1 var/store/trees/*
echo up
exec sh`

func (m *machine) bootCommand() *exec.Cmd {
	cmd := exec.Command("sh", "-c", bootScript, "sh", m.device.Name(), m.dir, rand.Text())
	bin := filepath.Dir(testhelpers.Binary(m.t, "cmd/fencepost"))
	cmd.Env = []string{"PATH=" + bin + ":" + os.Getenv("PATH"), "FENCEPOST_STORE=" + m.dir + "/var/store"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWUTS, Unshareflags: unix.CLONE_NEWNS}
	return cmd
}

func (m *machine) boot() {
	m.shell = testhelpers.StartCmd(m.t, m.bootCommand())
	_, up := m.shell.Next()
	require.True(m.t, up, m.shell.Stderr())
	var err error
	m.disk, err = os.OpenRoot(fmt.Sprintf("/proc/%d/cwd", m.shell.Pid()))
	require.NoError(m.t, err)
}

// unreported is the status of a command that had not ended when the power went.
const unreported = -1

// run returns the lines that a shell command prints, and its status. If cutAfter is not 0, the
// machine stops after that long, or else as soon as the command has ended.
func (m *machine) run(command string, cutAfter time.Duration) (lines []string, status int) {
	shell, told := m.shell, len(m.shell.Stderr())
	shell.Send("{ " + command + "; } </dev/null; echo status $?")
	if cutAfter > 0 {
		defer shell.Kill()
		defer time.AfterFunc(cutAfter, shell.Kill).Stop()
		m.shell = nil
	}
	for status = unreported; status == unreported; {
		line, ok := shell.Next()
		if !ok {
			break
		} else if number, isLast := strings.CutPrefix(line, "status "); isLast {
			status, _ = strconv.Atoi(number)
		} else {
			lines = append(lines, line)
		}
	}
	m.log = append(m.log, fmt.Sprintf("$ %.250s\n  %d %.100q %s", command, status, lines, strings.TrimSpace(shell.Stderr()[told:])))
	return lines, status
}

// losePower leaves the disk of a stopped machine as the device has it now. With commit, ext4 first
// commits its journal, as its timer could at any moment: all names then last, but no more contents.
func (m *machine) losePower(commit bool) {
	m.log = append(m.log, fmt.Sprint("POWER CUT, commit=", commit))
	require.NoError(m.t, m.disk.WriteFile("unsynced", []byte("lost"), 0o600))
	if commit {
		dir, err := m.disk.Open(".")
		require.NoError(m.t, err)
		require.NoError(m.t, errors.Join(dir.Sync(), dir.Close()))
	}
	// No process is left, but the kernel may still write. Two copies that agree are of one instant.
	testhelpers.Until(m.t, "the disk is at rest", func() bool {
		_, err := m.image.ReadAt(m.copy, 0)
		_, errAgain := m.image.ReadAt(m.again, 0)
		require.NoError(m.t, errors.Join(err, errAgain))
		return bytes.Equal(m.copy, m.again)
	})
	require.NoError(m.t, m.disk.Close())
	testhelpers.Until(m.t, "the disk is unmounted", func() bool {
		alone, err := os.OpenFile(m.device.Name(), os.O_RDONLY|os.O_EXCL, 0)
		return err == nil && alone.Close() == nil
	})
	// The copy goes into the same device, since fences and workspaces are pinned by its number.
	_, err := m.image.WriteAt(m.copy, 0)
	require.NoError(m.t, err)
	require.NoError(m.t, unix.IoctlSetInt(int(m.device.Fd()), unix.BLKFLSBUF, 0)) // drops the device's own cache
}
