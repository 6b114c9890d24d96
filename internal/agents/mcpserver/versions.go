package mcpserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/fencepost/fencepost/internal/agents/claims"
	"github.com/fencepost/fencepost/internal/agents/holders"
	"github.com/fencepost/fencepost/internal/agents/versions"
	"github.com/fencepost/fencepost/internal/lease/resolve"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/storedir"
	"github.com/fencepost/fencepost/internal/sys/realpath"
)

// rival returns the caller as one who wants files that others may hold.
func (s *server) rival(c call) claims.Rival {
	return claims.Rival{Holder: c.holder, Owner: s.ownerOf(c.CallToolRequest), Leases: c.stores.Current(), Register: holders.In(c.stores.Choice.Dir)}
}

// A savingReader has a write's content. It saves the file that the write replaces when it is first read,
// since the store has accepted the path and the token by then.
type savingReader struct {
	io.Reader
	save func()
}

func (r savingReader) Read(p []byte) (int, error) {
	r.save()
	return r.Reader.Read(p)
}

// writeAndSave saves a file before and after it writes it. A version that is not saved gets a note, and is
// no reason to refuse the write.
func (s *server) writeAndSave(ctx context.Context, u tokenCall, write service.Write) (_ service.Written, note string, _ error) {
	saved, caller := versions.In(u.stores.Choice.Dir), s.rival(u.call)
	cause := versions.Cause{How: versions.Edit, By: cmp.Or(u.holder, caller.Owner), Named: true, Seen: write.IfSHA256 != ""}
	var failures []error
	write.Content = savingReader{write.Content, sync.OnceFunc(func() {
		key, err := resolve.File(write.Path)
		if err != nil || !realpath.Within(s.project.root.Label, key.Label) {
			return // The write is refused.
		}
		failures = saved.Save(saved.Suspect(nil), key.Label)
		if e, hooked := caller.Register.Find(u.holder); hooked {
			if seen, _ := e.Seen(key.Name); !seen.Missed {
				cause.Read = seen.Digest
			}
		}
	})}
	written, err := u.store.Write(ctx, write)
	if err != nil {
		return written, "", err
	}
	failures = append(failures, saved.Save(func(string) versions.Cause { return cause }, written.Path)...)
	saved.Tidy()
	if len(failures) > 0 {
		warn(failures[0].Error())
		note = fmt.Sprintf("The file is written, but for restore %v. Tell the user.", failures[0])
	}
	return written, note, nil
}

type changesArgs struct {
	Holder string `json:"holder,omitempty" jsonschema:"Optional: list only the edits of this holder."`
	Diff   bool   `json:"diff,omitempty" jsonschema:"Optional: also give each edit as a unified diff."`
}

func (changesArgs) common() commonArgs { return commonArgs{ignoresUnknown: true} }

type changesResult struct {
	Changes []versions.Change `json:"changes" jsonschema:"One entry for each holder and file."`
	You     string            `json:"you,omitempty" jsonschema:"Your own id as a holder, if you have one."`
}

// maxDiffs bounds the diffs in one result, which a model has to read.
const maxDiffs = 64 << 10

func (s *server) changes(_ context.Context, c call, args changesArgs) (changesResult, error) {
	saved := versions.In(c.stores.Choice.Dir)
	saved.LookAtAll(saved.Suspect(nil)) // A change that cannot be saved is not listed.
	changes, err := saved.Changes(args.Holder, args.Diff)
	root := s.project.root.Label
	// The store also has other directories' files, of which the server shows only a worktree's.
	isTop := storedir.WorktreeOf(root).Root == root
	changes = slices.DeleteFunc(changes, func(c versions.Change) bool {
		return !realpath.Within(root, c.Path) && (!isTop || c.Worktree == "" || storedir.WorktreeOf(c.Worktree).Main != storedir.WorktreeOf(root).Main)
	})
	left := maxDiffs
	for i, change := range changes {
		if len(change.Diff) > left || change.Diff != "" && !realpath.Within(root, change.Path) {
			changes[i].Diff = "(left out: it is too long, or outside the project root)"
		} else {
			left -= len(change.Diff)
		}
	}
	return changesResult{changes, c.holder}, err
}

type restoreArgs struct {
	callerArgs
	Path    string   `json:"path,omitempty" jsonschema:"The file's path from the project root. For a directory, the files in it that were lost last."`
	Paths   []string `json:"paths,omitempty" jsonschema:"Several such paths, in place of path."`
	Version string   `json:"version,omitempty" jsonschema:"Optional: the id of the version, as a message has given it. For several files, one for each, with commas between them."`
}

type restoreResult struct {
	Restored []versions.Version `json:"restored" jsonschema:"The versions that are back in their files."`
}

func (s *server) restore(_ context.Context, c call, args restoreArgs) (restoreResult, error) {
	const outcome = "Not restored"
	saved := versions.In(c.stores.Choice.Dir)
	req := versions.Request{NotInGit: true, Caller: s.rival(c), Override: claims.IsOverridden()}
	for _, g := range s.ownGrants(c) {
		req.Tokens = append(req.Tokens, g.token)
	}
	if args.Version != "" {
		req.IDs = strings.Split(args.Version, ",")
	}
	for _, path := range slices.DeleteFunc(append(args.Paths, args.Path), func(path string) bool { return path == "" }) {
		full, err := s.project.locate(path)
		if err == nil {
			full, err = saved.Locate(full)
		}
		if err == nil && !realpath.Within(s.project.root.Label, full) {
			err = service.Invalid(fmt.Errorf("%s is outside the project root", quote(path)))
		}
		if err != nil {
			return restoreResult{}, err
		}
		req.Paths = append(req.Paths, full)
	}
	if len(req.Paths) == 0 {
		return restoreResult{}, service.Invalid(errors.New("there is nothing to restore; give path, or a list as paths"))
	}
	restored, err := saved.Restore(req)
	if errors.Is(err, service.ErrHeld) || errors.Is(err, versions.ErrNoVersion) || errors.Is(err, versions.ErrDamaged) {
		err = refusal{outcome, err.Error(), "Nothing was changed. Tell the user."}
	}
	return restoreResult{restored}, err
}
