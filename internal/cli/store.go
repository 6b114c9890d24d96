package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/fencepost/fencepost/attempt"
	"github.com/fencepost/fencepost/internal/agents/doctor"
	"github.com/fencepost/fencepost/internal/lease/local"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/storedir"
	"github.com/fencepost/fencepost/internal/termtext"
)

const storeVariable = storedir.Variable

func (a *app) showStore() *cobra.Command {
	type result struct {
		Path   string        `json:"path"`
		Rule   storedir.Rule `json:"rule"`
		Exists bool          `json:"exists"`
		Former []string      `json:"former,omitempty"`
	}
	return a.verb(&cobra.Command{
		Use: "store [flags]", Short: "Print the store's path", Args: takes(),
		Long: `Print the store that the other verbs would use from here, and create nothing. It
is the first of these, and --json names the rule:

  flag         --store DIR
  environment  $FENCEPOST_STORE
  git          fencepost/ in git's common directory, which all subdirectories,
               worktrees and submodules share, and which git clean spares
  earlier      in place of that, the store used here before git init
  nearest      outside git, the nearest .fencepost here or above
  default      ./.fencepost

The JSON lists as "former" any other stores that have served this directory. The
search ignores GIT_DIR and GIT_CEILING_DIRECTORIES, so that a git hook and a
shell agree. It passes over another user's store or repository in a directory
above that anyone can write to, unless that user owns the current directory.

A wrapped command inherits FENCEPOST_STORE as an absolute path. run also sets it
after --store or --cwd, and attempt run does so for a store on etcd.`,
		Example: "  fencepost store --json",
	}, func([]string) error {
		if a.url != "" { // it is shown only once it has answered, and so has no password in it
			return a.withStore(a.url, func(store *service.Store) error {
				_, _, err := store.Status(context.Background())
				if err == nil {
					a.result(result{Path: a.url, Rule: a.ruleOfURL(), Exists: true}, termtext.Escape(a.url))
				}
				return err
			})
		}
		dir, err := a.storeToRead()
		if err == nil {
			a.result(result{dir, a.chosen.Rule, exists(dir), a.chosen.Former}, termtext.Escape(dir))
		}
		return err
	})
}

func (a *app) ruleOfURL() storedir.Rule {
	if a.store != "" {
		return storedir.ByFlag
	}
	return storedir.ByVariable
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// chooseStore sets a.chosen, whose path is then free of links.
func (a *app) chooseStore() (err error) {
	if a.store != "" && !filepath.IsAbs(a.store) {
		if err := a.checkCwd(); err != nil {
			return err
		}
	}
	a.chosen, err = local.Choose(storedir.Options{Path: a.store, Workdir: a.cwd})
	return err
}

// chooseStoreOnce is chooseStore, unless a store has been chosen.
func (a *app) chooseStoreOnce() error {
	if a.chosen.Dir != "" {
		return nil
	}
	return a.chooseStore()
}

// storeToRead returns the store for a verb that starts no work, and does not claim that any is
// over. If a former store is still in use, it only warns.
func (a *app) storeToRead() (string, error) {
	if a.url != "" {
		return a.url, nil
	}
	if err := a.chooseStore(); err != nil {
		return "", err
	}
	if err := a.chosen.CheckIdle(); err != nil {
		a.Warn(withFlagHint(err).Error())
	}
	return a.chosen.Dir, nil
}

// openLeases opens the store that storeToRead or storeToClaim has returned.
func (a *app) openLeases(dir string) (*service.Store, error) {
	if a.url != "" {
		return a.etcd.Leases(dir)
	}
	return local.Open(dir), nil
}

func (a *app) withStore(dir string, do func(*service.Store) error) error {
	store, err := a.openLeases(dir)
	if err != nil {
		return err
	}
	defer func() { _ = store.Close() }()
	return do(store)
}

// withSelection makes the selection's paths absolute, and opens the store as storeToRead finds it.
func (a *app) withSelection(named selection, do func(*service.Store) error) error {
	if err := a.makeAbsolute(named.files); err != nil {
		return err
	}
	dir, err := a.storeToRead()
	if err != nil {
		return err
	}
	return a.withStore(dir, do)
}

// withProject opens the store and its former ones, any of which may have granted a token.
func (a *app) withProject(do func(service.Project) error) error {
	if a.url != "" {
		return a.withStore(a.url, func(store *service.Store) error { return do(service.Project{Stores: []*service.Store{store}}) })
	}
	if err := a.chooseStore(); err != nil {
		return err
	}
	pool := local.Pool{}
	defer func() { _ = pool.Close() }()
	return do(pool.Project(a.chosen))
}

// storeToClaim returns the store in which a lease on the files may be granted.
func (a *app) storeToClaim(files ...string) (string, error) {
	if a.url != "" {
		return a.url, nil
	}
	if err := a.chooseStoreOnce(); err != nil {
		return "", err
	}
	if err := a.chosen.BeginClaim(files...); errors.Is(err, storedir.ErrOutside) {
		return "", service.Invalid(err)
	} else if err != nil {
		return "", asHeld(err)
	}
	return a.begin()
}

// storeToRun returns the store in which a run's next attempt may start. runID is
// empty if one is still to be generated.
func (a *app) storeToRun(runID string, once bool) (string, error) {
	if a.url != "" {
		// Otherwise a fencepost inside the job would take a lock that other hosts cannot see.
		return a.url, os.Setenv(storeVariable, a.url)
	}
	err := a.chooseStore()
	if err != nil {
		return "", err
	}
	if a.chosen, err = a.chosen.BeginRun(runID, once); err != nil {
		return "", asHeld(err)
	}
	return a.begin()
}

// storeToSettle returns the store for a verb whose success says that the named runs,
// or all, are over.
func (a *app) storeToSettle(runIDs ...string) (string, error) {
	if a.url != "" {
		return a.url, nil
	}
	if err := a.chooseStore(); err != nil {
		return "", err
	}
	switch len(runIDs) {
	case 0:
		return a.chosen.Dir, asHeld(a.chosen.CheckAttempts(""))
	case 1:
		choice, err := a.chosen.ForRun(runIDs[0], true)
		a.chosen = choice
		return choice.Dir, asHeld(err)
	}
	for _, id := range runIDs {
		if err := a.chosen.CheckAttempts(id); err != nil {
			return "", asHeld(err)
		}
	}
	return a.chosen.Dir, nil
}

// begin returns the chosen store, once a lease or an attempt may begin in it.
func (a *app) begin() (string, error) {
	a.creating = a.chosen.Rule == storedir.ByDefault && !exists(a.chosen.Dir)
	if !a.wraps {
		return a.chosen.Dir, nil
	}
	// Other verbs mention a new store when they end. A wrapper may run for days, or be killed, so
	// it says so now.
	a.announceNewStore("creating")
	a.chosen.Occupy()
	return a.chosen.Dir, makeStoreVariableAbsolute()
}

func (a *app) announceNewStore(verb string) {
	if a.creating {
		a.creating = false
		a.Warn(fmt.Sprintf("%s the store %s; outside git, a command that starts neither here nor below needs --store or %s to share it", verb, a.chosen.Dir, storeVariable))
	}
}

// makeStoreVariableAbsolute makes a relative FENCEPOST_STORE absolute, so that it keeps its meaning
// for a wrapped command that changes its directory or its home.
func makeStoreVariableAbsolute() error {
	value := os.Getenv(storeVariable)
	if named, err := storedir.Open(storedir.Options{Path: value, Named: true, KeepLinks: true}); err == nil && !filepath.IsAbs(value) {
		return os.Setenv(storeVariable, named.Dir)
	}
	return nil
}

// foundNothing names the store after an empty result, since the caller is most often looking at the
// wrong one. It says nothing to a caller who named the store.
func (a *app) foundNothing() {
	if !a.json && a.url == "" && a.chosen.Rule != storedir.ByFlag && a.chosen.Rule != storedir.ByVariable {
		a.Warn(fmt.Sprintf("looked in the store %s; use --store to look in another", a.chosen.Dir))
	}
}

// explainStore mentions a store that the verb has created, and adds advice to an error about access
// to the store.
func (a *app) explainStore(err error) error {
	if a.creating && exists(a.chosen.Dir) {
		a.announceNewStore("created")
	}
	if a.chosen.Dir == "" || err == nil || !isDenied(err) || errors.Is(err, attempt.ErrNotPublished) {
		return err
	}
	// The wrapped command, or the file to be written, can be refused as well.
	if text := err.Error(); !strings.Contains(text, a.chosen.Dir) && !strings.Contains(text, "the store") {
		return err
	}
	if strings.Contains(err.Error(), syscall.EROFS.Error()) {
		// Another store is no remedy here: it would exclude nobody who uses this one.
		return fmt.Errorf("%w; the store is %s: %s", err, a.chosen.Dir, doctor.ReadOnlyRemedy)
	}
	return fmt.Errorf("%w; the store is %s: use it as its owner, or choose another with --store", err, a.chosen.Dir)
}

// isDenied also goes by the text, which is all that a keeper passes on of an error.
func isDenied(err error) bool {
	return errors.Is(err, fs.ErrPermission) || slices.ContainsFunc([]error{syscall.EACCES, syscall.EPERM, syscall.EROFS}, func(cause error) bool {
		return strings.Contains(err.Error(), cause.Error())
	})
}

// asHeld gives a refusal to use the chosen store the exit status of any other refusal.
func asHeld(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", service.ErrHeld, withFlagHint(err))
}

func withFlagHint(split error) error { return fmt.Errorf("%w or --store", split) }
