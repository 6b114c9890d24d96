//go:build linux && (amd64 || arm64)

package crash

import (
	"bytes"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/childproc/proctree"
)

// An op is a kind of system call.
type op string

const (
	opCreate op = "create"
	opWrite  op = "write"
	opSync   op = "sync"
	opLink   op = "link"
	opUnlink op = "unlink"
	opRename op = "rename"
	opMkdir  op = "mkdir"
	opRmdir  op = "rmdir"
	opChmod  op = "chmod"
	// These change no file.
	opOpen  op = "open"
	opStat  op = "stat"
	opList  op = "list"
	opRead  op = "read"
	opPrint op = "print" // a write to stdout
	opSend  op = "send"  // a write to the pipe between a wrapper and its keeper
	opExec  op = "exec"
)

func (o op) looks() bool  { return o == opOpen || o == opStat || o == opList || o == opRead }
func (o op) onFile() bool { return o != opPrint && o != opSend && o != opExec }

// A shape says how a system call names what it acts on.
type shape struct {
	op    op
	paths int  // 0 for a descriptor
	at    bool // a directory's descriptor precedes each path
}

var shapes = func() map[int32]shape {
	all := map[int32]shape{
		unix.SYS_OPENAT: {opOpen, 1, true}, unix.SYS_NEWFSTATAT: {opStat, 1, true}, unix.SYS_STATX: {opStat, 1, true},
		unix.SYS_GETDENTS64: {op: opList}, unix.SYS_PREAD64: {op: opRead},
		unix.SYS_WRITE: {op: opWrite}, unix.SYS_WRITEV: {op: opWrite}, unix.SYS_PWRITE64: {op: opWrite},
		unix.SYS_PWRITEV: {op: opWrite}, unix.SYS_FTRUNCATE: {op: opWrite}, unix.SYS_FALLOCATE: {op: opWrite},
		unix.SYS_FSYNC: {op: opSync}, unix.SYS_FDATASYNC: {op: opSync},
		unix.SYS_FCHMOD: {op: opChmod}, unix.SYS_FCHOWN: {op: opChmod},
		unix.SYS_LINKAT: {opLink, 2, true}, unix.SYS_UNLINKAT: {opUnlink, 1, true}, unix.SYS_MKDIRAT: {opMkdir, 1, true},
		unix.SYS_RENAMEAT: {opRename, 2, true}, unix.SYS_RENAMEAT2: {opRename, 2, true},
		unix.SYS_EXECVE: {opExec, 1, false},
	}
	if runtime.GOARCH == "amd64" { // SQLite uses the older calls, which arm64 lacks.
		for number, o := range map[int32]op{2: opOpen, 4: opStat, 6: opStat, 83: opMkdir, 84: opRmdir, 87: opUnlink} {
			all[number] = shape{o, 1, false}
		}
		all[82], all[86] = shape{opRename, 2, false}, shape{opLink, 2, false}
	}
	return all
}()

// A call is a system call that is about to happen.
type call struct {
	op    op
	path  string // for link and rename, the new name
	from  string
	tid   int
	empty bool // a write of no bytes
}

func decode(n notification) call {
	s := shapes[n.number]
	c, args := call{op: s.op, tid: int(n.tid), empty: n.number == unix.SYS_WRITE && n.args[2] == 0}, n.args[:]
	if s.paths == 0 {
		c.path = c.descriptor(args[0])
	}
	for range s.paths {
		dir := int32(unix.AT_FDCWD)
		if s.at {
			dir, args = int32(args[0]), args[1:]
		}
		c.from, c.path, args = c.path, c.text(args[0]), args[1:]
		if !filepath.IsAbs(c.path) && dir != unix.AT_FDCWD {
			c.path = filepath.Join(c.descriptor(uint64(dir)), c.path)
		}
	}
	switch {
	case c.op == opOpen && args[0]&unix.O_CREAT != 0:
		c.op = opCreate
	case c.op == opUnlink && s.at && args[0]&unix.AT_REMOVEDIR != 0:
		c.op = opRmdir
	case c.op == opWrite && args[0] == 1:
		c.op, c.path = opPrint, ""
	case c.op == opWrite && args[0] != 2 && strings.HasPrefix(c.path, "pipe:"):
		c.op, c.path = opSend, ""
	}
	return c
}

func (c call) descriptor(fd uint64) string {
	path, _ := os.Readlink(procPath(c.tid, "fd/"+strconv.FormatUint(fd, 10)))
	return strings.TrimSuffix(path, " (deleted)")
}

func (c call) text(address uint64) string {
	buffer := make([]byte, 512)
	local := []unix.Iovec{{Base: &buffer[0], Len: uint64(len(buffer))}}
	// The read ends early at a page that is not mapped.
	_, _ = unix.ProcessVMReadv(c.tid, local, []unix.RemoteIovec{{Base: uintptr(address), Len: len(buffer)}}, 0)
	text, _, _ := bytes.Cut(buffer, []byte{0})
	return string(text)
}

// The parts that a traced process can play.
const (
	byMain   = "main" // a controller, a reconciler or gc
	byKeeper = "keeper"
	byOther  = "other" // the launcher, or the user's command
)

// callers remembers the part of each thread, which only an exec changes.
type callers map[int]string

func (known callers) of(c call, binary string) string {
	by, ok := known[c.tid]
	if !ok {
		by = c.caller(binary)
	}
	// The launcher's exec gives its thread the id of another.
	if c.op == opExec || by == byOther {
		delete(known, c.tid)
	} else {
		known[c.tid] = by
	}
	return by
}

func (c call) caller(binary string) string {
	cmdline, _ := os.ReadFile(procPath(c.tid, "cmdline"))
	switch args := strings.Split(string(cmdline), "\x00"); {
	case proctree.IsKeeper(args):
		return byKeeper
	case args[0] == binary:
		return byMain
	}
	return byOther
}

// process returns the pid of the caller.
func (c call) process() int {
	status, _ := os.ReadFile(procPath(c.tid, "status"))
	_, rest, _ := strings.Cut(string(status), "\nTgid:")
	number, _, _ := strings.Cut(rest, "\n")
	pid, _ := strconv.Atoi(strings.TrimSpace(number))
	return pid
}
