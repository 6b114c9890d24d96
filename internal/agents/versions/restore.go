package versions

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fencepost/fencepost/internal/agents/claims"
	"github.com/fencepost/fencepost/internal/agents/holders"
	"github.com/fencepost/fencepost/internal/agents/repo"
	"github.com/fencepost/fencepost/internal/lease/resolve"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/lease/staged"
	"github.com/fencepost/fencepost/internal/storedir"
	"github.com/fencepost/fencepost/internal/sys/draft"
	"github.com/fencepost/fencepost/internal/sys/realpath"
)

// A choice is a version that is sound, and can be restored.
type choice struct {
	Version
	// owner is the holder whose edit it is, even if a formatter has been over it since, or "".
	owner  string
	record record
	// replaced is when the file last changed.
	replaced time.Time
}

// oneMishap is how far apart two losses can be noticed, and still count as one.
const oneMishap = 10 * time.Second

// A Request is what someone asks to have restored.
type Request struct {
	// Paths are from [Store.Locate]. IDs, if there are any, name a version for each.
	Paths, IDs []string
	// Caller is who asks, in the store that has the versions.
	Caller claims.Rival
	// Tokens are those of leases that are the caller's, whatever their holder.
	Tokens []service.Token
	// Override lets it restore any version under another's claim.
	Override bool
	// NotInGit refuses the files in git's own directory.
	NotInGit bool
}

// Restore brings back versions, and returns those that it has. It checks all before it changes any file.
// Under another's claim it restores only that holder's own version, and otherwise fails with service.ErrHeld.
func (s Store) Restore(req Request) ([]Version, error) {
	// A change that no hook has seen yet may be the loss that the caller means.
	s.LookAtAll(s.Suspect(nil))
	// A file that is named by itself, and also by its directory, gets what was chosen for itself.
	byPath := map[string]choice{}
	ids := s.expandIDs(req.IDs)
	for _, path := range slices.Compact(slices.Sorted(slices.Values(req.Paths))) {
		chosen, err := s.choose(path, ids)
		if err != nil {
			return nil, err
		}
		for _, c := range chosen {
			byPath[c.Path] = c
		}
	}
	choices := slices.SortedFunc(maps.Values(byPath), func(a, b choice) int { return cmp.Compare(a.Path, b.Path) })
	isGits := func(c choice) bool {
		return req.NotInGit && (slices.Contains(strings.Split(strings.ToLower(filepath.ToSlash(c.Path)), "/"), ".git") || storedir.InGitDir(s.store(), c.Path))
	}
	if i := slices.IndexFunc(choices, isGits); i >= 0 {
		return nil, service.Invalid(fmt.Errorf("%q is one of git's own files", choices[i].Path))
	}
	for _, c := range choices {
		delete(ids, c.ID)
	}
	for id := range ids {
		return nil, fmt.Errorf("%w of these files has the id %.40q, or it is a second one for a file", ErrNoVersion, id)
	}
	if err := req.checkClaims(choices); err != nil || len(choices) == 0 {
		return nil, err
	}
	return s.bringAllBack(choices, req.Caller.Holder)
}

// atOnce is how many files are restored at a time. Each waits for two syncs, which the disk can combine.
const atOnce = 8

// bringAllBack starts on no further file after a failure, and returns the versions that are back.
func (s Store) bringAllBack(choices []choice, by string) (restored []Version, _ error) {
	// The first goes alone, since a store or a directory that cannot be written fails them all.
	if err := s.bringBack(choices[0], by); err != nil {
		return nil, err
	}
	isBack := make([]bool, len(choices))
	isBack[0] = true
	group, failed := errgroup.WithContext(context.Background())
	group.SetLimit(atOnce)
	for i := 1; i < len(choices) && failed.Err() == nil; i++ {
		group.Go(func() error {
			err := s.bringBack(choices[i], by)
			isBack[i] = err == nil
			return err
		})
	}
	err := group.Wait()
	for i, c := range choices {
		if isBack[i] {
			restored = append(restored, c.Version)
		}
	}
	return restored, err
}

func (req Request) checkClaims(choices []choice) error {
	if req.Override {
		return nil
	}
	leases, _, err := req.Caller.Leases.Status(context.Background())
	if err != nil {
		return fmt.Errorf("nothing was restored, since the claims cannot be read: %w; %s=1 restores anyway", err, claims.OverrideVariable)
	}
	leases = slices.DeleteFunc(leases, func(l service.Lease) bool {
		return l.Left <= 0 || slices.Contains(req.Tokens, l.Token) || holders.Includes(req.Caller.Holder, l.Holder)
	})
	if len(leases) == 0 {
		return nil
	}
	taken := map[service.Token]bool{}
	for _, c := range choices {
		key, err := resolve.Path(c.Path)
		if err != nil {
			return err
		}
		for _, l := range leases {
			isHeld := claims.HasFile(&l, func(held rules.Key) bool {
				return rules.Covers(held, key) && !claims.IsAround(held, storedir.WorktreeOf(c.record.tree))
			})
			if !isHeld || taken[l.Token] || holders.Includes(c.owner, cmp.Or(l.Holder, l.Owner)) {
				continue
			}
			if taken[l.Token] = req.Caller.Take(&l); !taken[l.Token] {
				return fmt.Errorf("%.300q is %w by %s, and version %s is not that holder's own; wait for the claim to end, or insist with %s=1",
					c.Path, service.ErrHeld, service.Who(l.Owner, l.Why), c.ID, claims.OverrideVariable)
			}
		}
	}
	return nil
}

// Locate returns the path under which a file's versions are kept. A link stands for its file, unless
// it has versions of its own.
func (s Store) Locate(path string) (string, error) {
	dir, name := filepath.Split(path)
	if dir, err := realpath.Of(dir); err == nil && name != "" && name != ".." {
		if last, _, _ := s.lastRecord(filepath.Join(dir, name)); !last.damaged() {
			return last.path, nil
		}
	}
	return realpath.Of(path)
}

// choose picks what to restore at a path. For a file, that is the version with one of the
// ids, or with none the newest that differs both from the file and from git's HEAD. For a directory, it
// is the last version of each file beneath it, if that was lost in the latest mishap there.
func (s Store) choose(path string, ids map[string]bool) (choices []choice, err error) {
	histories, err := s.beneath(path)
	if err != nil {
		return nil, err
	}
	for _, h := range histories {
		i, isFile := -1, h.last().path == path || h.last().damaged() && len(histories) == 1
		switch {
		case len(ids) > 0:
			i = slices.IndexFunc(h, func(r record) bool { return r.digest != "" && ids[r.id()] })
		case isFile:
			if i, err = s.newestOther(path, h); err != nil {
				return nil, err
			}
		case len(h) > 1 && h.isLost(len(h)-2):
			i = len(h) - 2
		}
		if i < 0 {
			continue
		}
		if _, err := s.contentOf(h[i]); err != nil {
			return nil, err
		}
		choices = append(choices, choice{h.version(i), h[:i+1].owner(), h[i], h.last().at})
	}
	if len(ids) == 0 && len(choices) > 1 {
		last := slices.MaxFunc(choices, func(a, b choice) int { return a.replaced.Compare(b.replaced) }).replaced
		choices = slices.DeleteFunc(choices, func(c choice) bool { return last.Sub(c.replaced) > oneMishap })
	}
	switch {
	case len(choices) > 0:
		return choices, nil
	case len(ids) > 0:
		return nil, fmt.Errorf("%w of %q has the id %.80q", ErrNoVersion, path, slices.Sorted(maps.Keys(ids))[0])
	case len(histories) > 0:
		return nil, fmt.Errorf("%w beneath %q is lost", ErrNoVersion, path)
	}
	return nil, fmt.Errorf("there is %w of %q", ErrNoVersion, path)
}

func (s Store) newestOther(path string, h history) (int, error) {
	var known []string
	if now, mode, err := s.readTarget(path); err != nil {
		return -1, fmt.Errorf("nothing was restored, since %q cannot be saved: %w", path, err)
	} else if mode != 0 {
		known = append(known, Digest(now))
	}
	if tree := repo.Around(filepath.Dir(path)); tree.Root != "" {
		for _, head := range tree.Contents([]repo.Source{tree.In("HEAD", path)}, MaxFile) {
			// git may change the ends of lines as it checks a file out.
			known = append(known, Digest(head), Digest(bytes.ReplaceAll(head, []byte("\n"), []byte("\r\n"))))
		}
	}
	for i, r := range slices.Backward(h) {
		if r.damaged() {
			return -1, fmt.Errorf("the record of a recent version of %q is %w; name an earlier version to restore that", path, ErrDamaged)
		} else if r.digest != "" && !slices.Contains(known, r.digest) {
			return i, nil
		}
	}
	return -1, fmt.Errorf("%w of %q differs both from the file and from git's HEAD", ErrNoVersion, path)
}

// owner returns the author of the last edit that the newest version still has.
func (h history) owner() string {
	var byCommand string
	for _, st := range h.steps() {
		if st.how == Edit || st.destroys {
			return st.by
		}
		byCommand = cmp.Or(byCommand, st.by)
	}
	return byCommand
}

// bringBack puts a version in its file's place, on behalf of a holder or of "". It replaces nothing that is not saved.
func (s Store) bringBack(c choice, by string) error {
	content, err := s.contentOf(c.record)
	if err != nil {
		return err
	}
	// In a sandbox the store may be read-only, and a hook has saved the file already.
	if failures := s.Save(s.Suspect(nil), c.Path); len(failures) > 0 && !s.IsSaved(c.Path) {
		return fmt.Errorf("nothing was restored, since %w", failures[0])
	}
	if err := put(c.Path, content, c.record.mode); err != nil {
		return fmt.Errorf("cannot restore %q: %w", c.Path, err)
	}
	// If this fails, whoever looks next finds the change.
	s.Save(func(string) Cause { return Cause{How: Restored, By: by, Named: true, restores: c.record} }, c.Path)
	return nil
}

// IsSaved reports whether a file is as its newest version, and that is sound. A missing file needs none.
func (s Store) IsSaved(path string) bool {
	now, mode, err := s.readTarget(path)
	if err != nil || mode == 0 {
		return err == nil
	}
	last, _, _ := s.lastRecord(path)
	_, err = s.load(last.digest)
	return err == nil && last.digest == Digest(now)
}

// put replaces a file or a link. A file keeps its permissions, and a new one gets those of mode.
func put(path string, content []byte, mode fs.FileMode) error {
	if dir, err := realpath.Of(filepath.Dir(path)); err != nil || dir != filepath.Dir(path) {
		return cmp.Or(err, errors.New("a link has taken the place of a directory above it"))
	}
	if mode&fs.ModeSymlink == 0 {
		if info, err := os.Lstat(path); err == nil && info.Mode()&fs.ModeSymlink != 0 {
			_ = os.Remove(path) // Replace refuses a link that is still there.
		}
		return staged.ReplaceOrCreate(path, content, mode)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	link := draft.Name(filepath.Join(filepath.Dir(path), ".fencepost-"))
	if err := os.Symlink(string(content), link); err != nil {
		return err
	}
	defer func() { _ = os.Remove(link) }()
	return os.Rename(link, path)
}
