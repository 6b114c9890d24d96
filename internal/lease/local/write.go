package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/fencepost/fencepost/internal/lease/resolve"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/lease/staged"
	"github.com/fencepost/fencepost/internal/storedir"
	"github.com/fencepost/fencepost/internal/sys/realpath"
)

// locator returns a function that resolves a write's path as it is at that moment.
func (s *Store) locator(w service.Write) (func() (rules.Key, error), error) {
	if w.Root == "" {
		return func() (rules.Key, error) { return s.writable(w.Path) }, nil
	}
	top, err := resolve.File(w.Root)
	if err != nil {
		return nil, err
	}
	full, err := realpath.ExpandHome(w.Path)
	if err != nil {
		return nil, service.Invalid(err)
	}
	if full != "" && !filepath.IsAbs(full) {
		// Join would clean the path, and link/.. is not where the link is.
		full = top.Label + string(filepath.Separator) + w.Path
	}
	return func() (rules.Key, error) {
		key, err := s.writable(full)
		if err == nil && !rules.Covers(top, key) {
			err = fmt.Errorf("%w: %s leads outside %s", service.ErrInvalidInput, service.Quote(w.Path), service.Quote(top.Label))
		}
		return key, err
	}, nil
}

// writable resolves a path, unless no token may write there.
func (s *Store) writable(path string) (rules.Key, error) {
	key, err := resolve.File(path)
	if err != nil {
		return key, err
	}
	store, err := s.key()
	if err != nil {
		return key, err
	}
	// Replacing a file leaves its other links alone, so only its path matters.
	key.Inode, key.Linked = rules.Inode{}, false
	var fault string
	switch _, name := filepath.Split(path); {
	case rules.Covers(store, key):
		fault = "is in the lease store"
	case isInDotGit(key.Label) || isInDotGit(filepath.Clean(path)):
		fault = "is in .git"
	case storedir.InGitDir(store.Label, key.Label):
		fault = "is in git's directory"
	case staged.IsTempName(rules.FoldCase(filepath.Base(key.Label))):
		fault = "has a name kept for writes in flight"
	case name == "" || name == "." || name == "..":
		fault = "names a directory"
	default:
		return key, nil
	}
	return key, fmt.Errorf("%w: %s %s", service.ErrInvalidInput, service.Quote(path), fault)
}

func isInDotGit(path string) bool {
	return strings.Contains("/"+rules.FoldCase(filepath.ToSlash(path))+"/", "/.git/")
}

// Write implements [service.Backend]. It copies the content to a temporary file, logs its intent,
// and then renames the file into place. A later holder finds the intent in the log and removes the
// temporary file, so a writer that froze in between cannot overwrite that holder's work.
func (s *Store) Write(ctx context.Context, w service.Write) (service.Written, error) {
	locate, err := s.locator(w)
	if err != nil {
		return service.Written{}, err
	}
	target, err := locate()
	if err != nil {
		return service.Written{}, err
	}
	// A stale writer should not get as far as a temporary file.
	if err := s.checkWrite(w.Token, target); err != nil {
		return service.Written{}, err
	}
	f, err := staged.Create(target.Label, w.IfSHA256 != "")
	if err != nil {
		return service.Written{}, writeError(target, err)
	}
	defer f.Close()
	written, err := fill(ctx, w, target, f)
	if err != nil {
		return service.Written{}, err
	}
	now, err := locate()
	if err != nil {
		return service.Written{}, err
	}
	if now.Name != target.Name {
		return service.Written{}, writeError(target, fmt.Errorf("the path changed during the write, and now leads to %s", service.Quote(now.Label)))
	}

	if err := s.addPermit(f); err != nil {
		return service.Written{}, writeError(target, err)
	}
	defer s.finishIntent(f.Temp)
	if err := s.logIntent(w.Token, target, f.Temp); err != nil {
		return service.Written{}, err
	}
	if err := s.commit(ctx, w, target, f); err != nil {
		if refusal := s.checkWrite(w.Token, target); errors.Is(refusal, service.ErrStale) {
			return service.Written{}, refusal
		}
		return service.Written{}, err
	}
	s.noteLanded(f.Temp)
	if err := f.Sync(); err != nil {
		return written, fmt.Errorf("%s is written, but may not survive a power cut: %w", service.Quote(target.Label), err)
	}
	return written, nil
}

// fill copies the content into the temporary file, and makes that durable.
func fill(ctx context.Context, w service.Write, target rules.Key, f *staged.File) (service.Written, error) {
	// Compare early, so that the caller need not produce content that would be refused. The
	// comparison that counts is the one in commit.
	if err := compare(ctx, w.IfSHA256, target, f); err != nil {
		return service.Written{}, err
	}
	size, sum, err := copyAndHash(ctx, f, w.Content)
	if err == nil && size == 0 {
		err = checkEmptyInput(w.Content, target.Label)
	}
	if err == nil {
		// The file has to exist before its intent does, or a rival would find nothing to remove.
		err = f.Finish()
	}
	if err := cmp.Or(err, ctx.Err()); err != nil {
		return service.Written{}, writeError(target, err)
	}
	return service.Written{Path: target.Label, Bytes: size, SHA256: sum, OwnerChanged: f.OwnerChanged}, nil
}

// addPermit makes the write's permit, which another process can remove to call the write off. Like
// the temporary file it must exist before the intent is logged, or that process could find nothing
// to remove.
func (s *Store) addPermit(f *staged.File) error {
	if err := storedir.EnsureSubdir(staged.PermitDir(s.dir)); err != nil {
		return err
	}
	permits, err := realpath.Of(staged.PermitDir(s.dir))
	if err != nil {
		return err
	}
	return f.AddPermit(permits)
}

// commit renames the temporary file into place. The intent has been logged.
func (s *Store) commit(ctx context.Context, w service.Write, target rules.Key, f *staged.File) error {
	if err := s.awaitEarlierWrites(ctx, target, f.Temp); err != nil {
		return err
	}
	if err := compare(ctx, w.IfSHA256, target, f); err != nil {
		return err
	}
	err := f.Hold()
	if err == nil {
		// Check the token again, since the wait and the comparison can be slow. On Windows, a rival
		// that came before Hold may also have missed the file, if it was moved away at that moment.
		if err := s.checkWrite(w.Token, target); err != nil {
			return err
		}
		err = f.Commit()
	}
	if errors.Is(err, staged.ErrRevoked) {
		// If a later write called this one off and has landed, that is the better answer.
		return cmp.Or(compare(ctx, w.IfSHA256, target, f), writeError(target, err))
	}
	if err != nil {
		return writeError(target, err)
	}
	return nil
}

func writeError(target rules.Key, err error) error {
	if errors.Is(err, staged.ErrNotRegular) {
		err = service.Invalid(err)
	}
	return fmt.Errorf("write %s: %w", service.Quote(target.Label), err)
}

func (s *Store) checkWrite(token rules.Token, key rules.Key) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.checkWriteLocked(token, key)
}

// logIntent announces the write in the log, and returns nil if the rename may go ahead.
func (s *Store) logIntent(token rules.Token, target rules.Key, temp staged.Temp) error {
	store, err := s.key()
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// Probe the holder again, because no record shows it if a tied holder has died during the copy.
	if err := s.checkWriteLocked(token, target); err != nil {
		return err
	}
	v, err := s.append(&rules.Op{Kind: rules.OpIntent, Intent: rules.Intent{
		Token: token, Target: target, Temp: rules.Temp(temp), Store: store.Label, StorePathHash: rules.HashStorePath(store),
	}})
	if err == nil && v.Outcome != rules.Accepted {
		err = s.stale(token, target)
	}
	return err
}

// noteLanded tells history of a write. Nothing else depends on it.
func (s *Store) noteLanded(temp staged.Temp) {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, _ = s.append(rules.Landed(rules.Temp(temp)))
}

// finishIntent drops an intent whose rename has happened or never will. If that
// fails, the next holder does it.
func (s *Store) finishIntent(temp staged.Temp) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state.IntentIndex(temp.ID) >= 0 {
		_, _ = s.append(&rules.Op{Kind: rules.OpDone, ID: temp.ID})
	}
}
