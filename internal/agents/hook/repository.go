package hook

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fencepost/fencepost/internal/agents/holders"
)

// A repository asks git about one working tree, and remembers the answers.
type repository struct {
	ctx  context.Context
	root string

	// untracked is nil until it is needed.
	dirty, untracked []string
	// since has, for a commit, the files that HEAD has changed since then.
	since map[string][]string
}

// git runs a command that changes nothing, and starts no program of the repository's choosing
// to watch files.
func (r *repository) git(args ...string) (string, error) {
	cmd := exec.CommandContext(r.ctx, "git", append([]string{"--no-optional-locks", "-c", "core.fsmonitor=false"}, args...)...)
	var stderr bytes.Buffer
	cmd.Dir, cmd.Stderr = r.root, &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("git %s: %w: %s", args[0], err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(out), nil
}

// paths runs a command that lists files with -z, and makes them absolute. Each name comes
// after a prefix of some length.
func (r *repository) paths(prefix int, args ...string) ([]string, error) {
	out, err := r.git(args...)
	paths := []string{}
	for name := range strings.SplitSeq(out, "\x00") {
		if len(name) > prefix {
			paths = append(paths, filepath.Join(r.root, name[prefix:]))
		}
	}
	return paths, err
}

// differing lists the files that `git diff` would show, with both ends of a move.
func (r *repository) differing(args ...string) ([]string, error) {
	return r.paths(0, slices.Concat([]string{"diff", "--name-only", "-z", "--no-renames", "--no-relative"}, args, []string{"--"})...)
}

// commit returns the id that a name has, or "".
func (r *repository) commit(name string) string {
	id, _ := r.git("rev-parse", "--quiet", "--verify", name)
	return strings.TrimSpace(id)
}

// head returns the commit that a working tree had when this call first asked.
func (c *call) head(root string) string {
	if _, known := c.heads[root]; !known && root != "" {
		c.heads[root] = (&repository{ctx: c.ctx, root: root}).commit("HEAD")
	}
	return c.heads[root]
}

func (r *repository) isUntracked(path string) bool {
	if r.untracked == nil {
		r.untracked, _ = r.paths(0, "ls-files", "--others", "--exclude-standard", "-z") // If git cannot say, none is.
	}
	return slices.Contains(r.untracked, path)
}

// isUncommitted reports whether an edit is still only in the working tree. Once a commit has
// had the file, what differs is someone's later edit, unless the file is as this edit left it.
func (r *repository) isUncommitted(edit holders.Seen) (_ bool, err error) {
	path, head := edit.Path, edit.Head
	if r.dirty == nil {
		r.since = map[string][]string{}
		if r.dirty, err = r.paths(len("XY "), "status", "--porcelain", "-z", "--no-renames", "--untracked-files=all"); err != nil {
			return false, err
		}
	}
	// A changed submodule is listed as its directory.
	if !slices.ContainsFunc(r.dirty, func(dirty string) bool {
		return dirty == path || strings.HasPrefix(path, dirty+string(filepath.Separator))
	}) {
		return false, nil
	}
	if r.since[head] == nil {
		// If git cannot say, nothing counts as committed.
		if head == "" {
			r.since[head], _ = r.paths(0, "ls-tree", "-r", "--name-only", "-z", "HEAD")
		} else {
			r.since[head], _ = r.differing("--end-of-options", head, "HEAD")
		}
	}
	return !slices.Contains(r.since[head], path) || edit.Wrote != "" && edit.Wrote == readState(path).Digest, nil
}
