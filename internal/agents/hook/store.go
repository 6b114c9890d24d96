package hook

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fencepost/fencepost/internal/agents/claims"
	"github.com/fencepost/fencepost/internal/agents/holders"
	"github.com/fencepost/fencepost/internal/agents/versions"
	"github.com/fencepost/fencepost/internal/lease/local"
	"github.com/fencepost/fencepost/internal/lease/resolve"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/storedir"
	"github.com/fencepost/fencepost/internal/sys/realpath"
)

// A session is the stores that one run of a hook has opened.
type session struct {
	Options
	ctx context.Context
	// stores are by their own directory, and choices by that in which the search began.
	stores  map[string]*store
	choices map[string]storedir.Choice
}

func newSession(o Options) *session {
	return &session{o, context.Background(), map[string]*store{}, map[string]storedir.Choice{}}
}

func (s *session) close() {
	for _, st := range s.stores {
		_ = st.leases.Close() // A hook has no tied lease to end.
	}
}

type store struct {
	choice   storedir.Choice
	leases   *service.Store
	register holders.Register
	versions versions.Store

	listed bool
	list   []service.Lease
	err    error
}

// storeFor returns the store of the first of dirs that can be searched from. An agent's
// directory may have been deleted under it.
func (s *session) storeFor(dirs ...string) (_ *store, err error) {
	for _, dir := range dirs {
		if dir == "" {
			continue
		}
		choice, known := s.choices[dir]
		if !known {
			if choice, err = s.choose(dir); err != nil {
				continue
			}
			s.choices[dir] = choice
		}
		return s.open(choice), nil
	}
	return nil, err
}

func (s *session) choose(dir string) (storedir.Choice, error) {
	if s.Store != "" {
		return local.Choose(storedir.Options{Path: s.Store})
	}
	choice, err := local.Choose(storedir.Options{Workdir: dir})
	if err != nil && storedir.IsMissing(dir) {
		return local.Choose(storedir.Options{Workdir: nearestDir(dir)})
	}
	return choice, err
}

// nearestDir returns path or its deepest ancestor that is a directory.
func nearestDir(path string) string {
	if place, err := realpath.Resolve(path); err == nil {
		return place.Dir()
	}
	return path
}

func (s *session) open(choice storedir.Choice) *store {
	if s.stores[choice.Dir] == nil {
		s.stores[choice.Dir] = &store{choice: choice, leases: local.Open(choice.Dir), register: holders.In(choice.Dir), versions: versions.In(choice.Dir)}
	}
	return s.stores[choice.Dir]
}

// live lists the store's live leases, as they were when it was first asked.
func (s *store) live() ([]service.Lease, error) {
	if !s.listed {
		s.listed = true
		s.list, _, s.err = s.leases.Status(context.Background())
		s.list = slices.DeleteFunc(s.list, func(l service.Lease) bool { return l.Left <= 0 })
	}
	return s.list, s.err
}

// A file is a path that a call names, with its key, its store and its working tree.
type file struct {
	// path is absolute, and may have links in it, unlike key.Label.
	path  string
	key   rules.Key
	store *store
	tree  storedir.Worktree
	whole bool
}

// absolute joins dir and a relative path. It does not clean the result, since link/.. is not the
// directory that holds the link.
func absolute(dir, path string) string {
	if filepath.IsAbs(path) || strings.HasPrefix(path, "~/") {
		return path
	} else if os.IsPathSeparator(path[0]) {
		return filepath.VolumeName(dir) + path
	}
	return dir + string(filepath.Separator) + path
}

// locate finds a file's store. One that lies in no project goes to the agent's own
// store, so that hooks leave no store in every directory that an agent writes to.
func (c *call) locate(path string) (f file, err error) {
	f.path = absolute(c.Dir, path)
	if f.key, err = resolve.File(f.path); err != nil {
		return f, err
	}
	dir := filepath.Dir(f.key.Label)
	if f.key.Inode == (rules.Inode{}) {
		dir = nearestDir(f.key.Label)
	}
	f.store, err = c.storeOfFilesIn(dir)
	f.tree = c.choices[dir].Worktree(dir)
	return f, err
}

func (c *call) storeOfFilesIn(dir string) (*store, error) {
	s, err := c.storeFor(dir)
	if err == nil && s.choice.Rule == storedir.ByDefault {
		return c.home, nil
	}
	return s, err
}

// rival returns the holder as one who wants others' files in a store.
func (c *call) rival(s *store) claims.Rival {
	return claims.Rival{Holder: c.self.ID(), Owner: c.self.Owner(), Leases: s.leases, Register: s.register}
}

func covers(l *service.Lease, key rules.Key) bool {
	return !l.Shared && claims.HasFile(l, func(held rules.Key) bool { return rules.Covers(held, key) })
}
