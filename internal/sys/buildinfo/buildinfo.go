// Package buildinfo says which build of Fencepost is running.
package buildinfo

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"
)

// version and commit are set by `make dist`, through the linker.
var version, commit string

// Info describes a build. Its JSON is the output of `fencepost version --json`.
type Info struct {
	Version  string `json:"version"`
	Commit   string `json:"commit,omitempty"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

// Read falls back on what the go command recorded in the binary.
func Read() Info {
	info := Info{Version: version, Commit: commit, Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	if build, ok := debug.ReadBuildInfo(); ok {
		info.Version = cmp.Or(info.Version, build.Main.Version)
		for _, setting := range build.Settings {
			if setting.Key == "vcs.revision" {
				info.Commit = cmp.Or(info.Commit, setting.Value)
			}
		}
	}
	info.Version = cmp.Or(info.Version, "(devel)")
	return info
}

func (i Info) String() string { return i.release() + " " + i.Go + " " + i.Platform }

func (i Info) release() string {
	if i.Commit == "" {
		return i.Version
	}
	return fmt.Sprintf("%s commit %.12s", i.Version, i.Commit)
}

// ID names this build for [CheckSame], in another program.
func ID() string {
	info := Read()
	return info.Version + "," + info.Commit
}

// CheckSame refuses to work for a fencepost of another version, whose rules may differ.
func CheckSame(id string) error {
	ours := Read()
	version, commit, _ := strings.Cut(id, ",")
	// One build may know its commit and the other not, as after `go install`.
	if version != ours.Version || commit != ours.Commit && commit != "" && ours.Commit != "" {
		theirs := Info{Version: version, Commit: commit}
		return fmt.Errorf("%w: fencepost-etcd is version %s, and fencepost is %s; install both from one release", errors.ErrUnsupported, ours.release(), theirs.release())
	}
	return nil
}
