package hook

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/fencepost/fencepost/internal/agents/holders"
	"github.com/fencepost/fencepost/internal/lease/resolve"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/storedir"
	"github.com/fencepost/fencepost/internal/sys/realpath"
)

// overrideVariable lets a person through git's hooks.
const overrideVariable = "FENCEPOST_OVERRIDE"

// Git answers one of git's hooks, whose name and arguments are args, in the current
// directory. It changes nothing. message, if set, is for the user. A failure is a message
// and no refusal.
func Git(args []string, stdin io.Reader, o Options) (message string, refused bool) {
	if os.Getenv(overrideVariable) == "1" {
		return "", false
	}
	reason, err := bounded(o, func(func()) (string, error) {
		s := newSession(o)
		defer s.close()
		return s.checkGit(args, stdin)
	})
	switch {
	case err != nil:
		return failure(err), false
	case reason == "":
		return "", false
	case o.WarnOnly:
		return "fencepost: " + reason, false
	}
	return fmt.Sprintf("fencepost: refused: %s. Leave those files out, or wait. A person can insist with %s=1; an agent should ask its user. %s",
		reason, overrideVariable, quotedIsData), true
}

func (s *session) checkGit(args []string, stdin io.Reader) (reason string, err error) {
	// git runs these hooks at the top of the working tree.
	root, err := realpath.Of(".")
	if err != nil {
		return "", err
	}
	repo := &repository{ctx: s.ctx, root: root}
	switch {
	case len(args) > 0 && args[0] == "pre-commit":
		return s.heldAmong(root, "this commit would take in the work of others", false, func() ([]string, error) { return repo.differing("--cached") })
	case len(args) > 0 && args[0] == "reference-transaction":
		updates, err := readPayload(stdin)
		stash := newStash(string(updates))
		if err != nil || stash == "" || !slices.Contains(args, "prepared") || onlyStores(holders.GitArguments()) {
			return "", err
		}
		return s.heldAmong(root, "this stash would take away the work of others", true, func() ([]string, error) { return repo.stashed(stash) })
	}
	return "", fmt.Errorf("git's hook %.80q is not one of pre-commit and reference-transaction", cmp.Or(args...))
}

// onlyStores reports whether git's arguments are those of `git stash store`, which takes nothing
// out of the working tree. lint-staged makes its backup so.
func onlyStores(args []string) bool {
	i := slices.Index(args, "stash")
	return i >= 0 && i+1 < len(args) && args[i+1] == "store"
}

// newStash returns the commit that a transaction puts at refs/stash, or "".
func newStash(updates string) string {
	for line := range strings.Lines(updates) {
		if fields := strings.Fields(line); len(fields) == 3 && fields[2] == "refs/stash" && strings.Trim(fields[1], "0") != "" {
			return fields[1]
		}
	}
	return ""
}

// stashed lists the files of a stash that is about to be recorded, and then taken out of
// the working tree.
func (r *repository) stashed(stash string) ([]string, error) {
	// Packing references writes the present stash again.
	if stash == r.commit("refs/stash") {
		return nil, nil
	}
	// An autostash is recorded only when it could not be put back, and is then the only copy.
	subject, err := r.git("log", "-1", "--no-show-signature", "--format=%s", "--end-of-options", stash)
	if err != nil || strings.HasSuffix(subject, ": autostash\n") {
		return nil, err
	}
	worktree, err := r.differing("--end-of-options", stash+"^1", stash)
	index, _ := r.differing("--end-of-options", stash+"^1", stash+"^2")
	untracked, _ := r.paths(0, "ls-tree", "-r", "--name-only", "-z", "--end-of-options", stash+"^3") // Most have none.
	return slices.Concat(worktree, index, untracked), err
}

// heldAmong says which of some files others hold. It asks for them only if others hold any.
func (s *session) heldAmong(root, harm string, sharedToo bool, files func() ([]string, error)) (string, error) {
	st, err := s.storeFor(root)
	if err != nil {
		return "", err
	}
	leases, err := st.live()
	if len(leases) == 0 {
		return "", err
	}
	self, _ := st.register.Caller()
	leases = slices.DeleteFunc(leases, func(l service.Lease) bool {
		return isOwn(&l, self) || int64(l.Token) == inheritedToken() || l.Shared && !sharedToo
	})
	if len(leases) == 0 {
		return "", nil
	}
	paths, err := files()
	if err != nil {
		return "", err
	}
	slices.Sort(paths)
	tree := storedir.WorktreeOf(root)
	var clauses []string
	for _, path := range slices.Compact(paths) {
		// With the link's own key, since that is what git records.
		keys, err := resolve.Keys([]service.Resource{service.File(path)}, true)
		if err != nil {
			continue
		}
		key := keys[len(keys)-1]
		i := slices.IndexFunc(leases, func(l service.Lease) bool {
			return hasFile(&l, func(held rules.Key) bool { return rules.Covers(held, key) && !isAround(held, tree) })
		})
		if i >= 0 {
			clauses = append(clauses, heldBy(path, &leases[i]))
		}
	}
	if len(clauses) == 0 {
		return "", nil
	}
	return harm + ": " + join(clauses), nil
}
