package cli

import (
	"cmp"
	"encoding/json"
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
	"github.com/fencepost/fencepost/internal/lease/leaserun"
	"github.com/fencepost/fencepost/internal/storedir"
	"github.com/fencepost/fencepost/internal/sys/buildinfo"
)

// etcd's client would nearly double the time that every command takes to start. So only a
// second program links it, and fencepost hands its command line over to that.
const etcdProgram = "fencepost-etcd"

// Etcd is what fencepost-etcd adds to the command. Its zero value is fencepost's.
type Etcd struct {
	Leases   *leaserun.Remote
	Attempts func(url string) (*attempt.Store, error)
}

// etcdVerbs work on etcd. The others use no store, or refuse its URL as they look for one.
var etcdVerbs = []string{"attempt", "jobs", "run", "claim", "check", "renew", "release", "break", "status", "store", "doctor"}

// routeStore sets a.url if the verb is to use etcd. In fencepost it then returns only an
// error, or the status of the other program.
func (a *app) routeStore(cmd *cobra.Command) error {
	for cmd.HasParent() && cmd.Parent().HasParent() {
		cmd = cmd.Parent()
	}
	url := strings.TrimSpace(cmp.Or(a.store, os.Getenv(storeVariable)))
	if !storedir.IsEtcd(url) || !slices.Contains(etcdVerbs, cmd.Name()) {
		return nil
	}
	if a.etcd.Leases != nil {
		a.url = url
		return nil
	}
	a.running = true // what fails from here on is no mistake in the arguments
	path, err := findEtcdProgram()
	if err == nil {
		err = checkSameVersion(path)
	}
	if err != nil {
		return err
	}
	status, err := reexec.Become(path, os.Args[1:])
	if err != nil {
		return fmt.Errorf("start %s: %w", path, err)
	}
	return exitStatus(status)
}

// BuildQuery is the one argument for which fencepost-etcd says which build it is. The verb
// version would not do: an earlier program that was built with no version would pass for ours.
const BuildQuery = "--which-build"

// AnswerBuildQuery returns the exit status.
func AnswerBuildQuery() int {
	if json.NewEncoder(os.Stdout).Encode(buildinfo.Read()) != nil {
		return exitError
	}
	return 0
}

// checkSameVersion refuses a program that would run the command line by other rules than ours.
func checkSameVersion(path string) error {
	const remedy = "install both from one release"
	var theirs buildinfo.Info
	ours := buildinfo.Read()
	out, err := exec.Command(path, BuildQuery).Output()
	if _, ran := errors.AsType[*exec.ExitError](err); err != nil && !ran {
		return fmt.Errorf("start %s: %w", path, err)
	} else if err != nil || json.Unmarshal(out, &theirs) != nil {
		return fmt.Errorf("%w: %s is not of the same version as this fencepost, which is %s; %s", errors.ErrUnsupported, path, ours, remedy)
	}
	// One build may know its commit and the other not, as after `go install`.
	if theirs.Version != ours.Version || theirs.Commit != ours.Commit && theirs.Commit != "" && ours.Commit != "" {
		return fmt.Errorf("%w: %s is version %s, and this fencepost is %s; %s", errors.ErrUnsupported, path, theirs, ours, remedy)
	}
	return nil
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
