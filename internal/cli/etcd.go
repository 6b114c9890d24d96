package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/fencepost/fencepost/attempt"
	"github.com/fencepost/fencepost/internal/childproc/reexec"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/storedir"
	"github.com/fencepost/fencepost/internal/sys/buildinfo"
)

// etcd's client would nearly double the time that every command takes to start. So only a
// second program links it, and fencepost hands its command line over to that.
const etcdProgram = "fencepost-etcd"

// CallerFlag comes before a command line that is handed over, and ends with the caller's [buildinfo.ID].
// A program that would not check that refuses it as unknown.
const CallerFlag = "--needs-same-release="

// Etcd is what fencepost-etcd adds to the command. Its zero value is fencepost's.
type Etcd struct {
	Leases   func(url string) (*service.Store, error)
	Attempts func(url string) (*attempt.Store, error)
	// Caller is the value of CallerFlag, if there was one.
	Caller string

	// program is the path of fencepost-etcd, once fencepost has found it.
	program string
}

// etcdVerbs work on etcd. The others use no store, or refuse its URL as they look for one.
var etcdVerbs = []string{"attempt", "jobs", "run", "claim", "check", "renew", "release", "break", "status", "store", "doctor"}

// routeStore sets a.url if the verb is to use etcd. In fencepost it then hands most verbs over,
// and returns only an error, or the status of the other program.
func (a *app) routeStore(cmd *cobra.Command) (err error) {
	for cmd.HasParent() && cmd.Parent().HasParent() {
		cmd = cmd.Parent()
	}
	url := strings.TrimSpace(cmp.Or(a.store, os.Getenv(storeVariable)))
	if !storedir.IsEtcd(url) || !slices.Contains(etcdVerbs, cmd.Name()) {
		return nil
	}
	a.url = url
	if a.etcd.Leases == nil {
		a.etcd.program, err = findEtcdProgram()
	} else if a.etcd.Caller != "" {
		err = buildinfo.CheckSame(a.etcd.Caller)
	}
	// Of a run, only the keeper talks to etcd, so only that need be the other program.
	if err == nil && (a.etcd.program == "" || cmd.Name() == "run") {
		return nil
	}
	a.running = true // what fails from here on is no mistake in the arguments
	if err != nil {
		return err
	}
	status, err := reexec.Become(a.etcd.program, append([]string{CallerFlag + buildinfo.ID()}, os.Args[1:]...))
	if err != nil {
		return fmt.Errorf("start %s: %w", a.etcd.program, err)
	}
	return exitStatus(status)
}

// findEtcdProgram looks beside this program first, where the same version is most likely.
func findEtcdProgram() (string, error) {
	name := etcdProgram
	if runtime.GOOS == "windows" {
		name += ".exe"
	}
	self, err := os.Executable()
	if err == nil {
		self, err = filepath.EvalSymlinks(self)
	}
	if err != nil {
		return "", fmt.Errorf("look for %s: %w", name, err)
	}
	path, err := exec.LookPath(filepath.Join(filepath.Dir(self), name))
	if err != nil {
		path, err = exec.LookPath(name)
	}
	if err != nil {
		return "", fmt.Errorf("%w: a store on etcd needs the program %s, which is neither in %s nor on PATH; install it beside fencepost", errors.ErrUnsupported, name, filepath.Dir(self))
	}
	if target, _ := filepath.EvalSymlinks(path); target == self {
		return "", fmt.Errorf("%w: %s is only fencepost under another name; install the real one", errors.ErrUnsupported, path)
	}
	return path, nil
}
