package hook

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/fencepost/fencepost/internal/agents/claims"
	"github.com/fencepost/fencepost/internal/agents/repo"
	"github.com/fencepost/fencepost/internal/lease/resolve"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/storedir"
	"github.com/fencepost/fencepost/internal/sys/realpath"
)

// Git answers one of git's hooks, whose name and arguments are args, in the current
// directory. It changes nothing. message, if set, is for the user. A failure is a message
// and no refusal.
func Git(args []string, o Options) (message string, refused bool) {
	// `fencepost init` takes out the reference-transaction hook that it once installed.
	if claims.IsOverridden() || cmp.Or(args...) == "reference-transaction" {
		return "", false
	}
	reason, err := bounded(o, func(func()) (string, error) {
		s := newSession(o)
		defer s.close()
		return s.checkGit(args)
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
		reason, claims.OverrideVariable, quotedIsData), true
}

func (s *session) checkGit(args []string) (reason string, err error) {
	if cmp.Or(args...) != "pre-commit" {
		return "", fmt.Errorf("git's hook %.80q is not pre-commit", cmp.Or(args...))
	}
	// git runs this hook at the top of the working tree.
	root, err := realpath.Of(".")
	if err != nil {
		return "", err
	}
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
		return isOwn(&l, self) || l.Token == claims.InheritedToken() || l.Shared
	})
	if len(leases) == 0 {
		return "", nil
	}
	paths, err := repo.Repo{Root: root}.Differing("--cached", "--")
	held := heldAmong(leases, root, paths, false, func(l *service.Lease) bool { return claims.IsAbandoned(st.register, l) })
	if len(held) == 0 {
		return "", err
	}
	return "this commit would take in the work of others: " + describe(held), nil
}

// An obstacle is a path that another holds.
type obstacle struct {
	path  string
	lease *service.Lease
}

func describe(held []obstacle) string {
	var clauses []string
	for _, o := range held {
		clauses = append(clauses, heldBy(o.path, o.lease))
	}
	slices.Sort(clauses)
	return join(slices.Compact(clauses))
}

// heldAmong says which of the paths that git has listed for a working tree are held by one of the
// leases, but for those that yield. With beneath, a directory counts with all that is in it.
func heldAmong(leases []service.Lease, root string, paths []string, beneath bool, yields func(*service.Lease) bool) (held []obstacle) {
	tree := storedir.WorktreeOf(root)
	var keys []rules.Key
	for _, path := range paths {
		// With the link's own key, since that is what git records.
		if both, err := resolve.Keys([]service.Resource{service.File(path)}, true); err == nil {
			keys = append(keys, both[len(both)-1])
		}
	}
	for i := range leases {
		var found []obstacle
		for claimed := range claims.Files(&leases[i]) {
			for _, key := range keys {
				if rules.Covers(claimed, key) && !claims.IsAround(claimed, tree) {
					found = append(found, obstacle{key.Label, &leases[i]})
				} else if beneath && rules.Covers(key, claimed) {
					found = append(found, obstacle{claimed.Label, &leases[i]})
				}
			}
		}
		if len(found) > 0 && !yields(&leases[i]) {
			held = append(held, found...)
		}
	}
	return held
}
