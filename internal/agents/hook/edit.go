package hook

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/fencepost/fencepost/internal/agents/claims"
	"github.com/fencepost/fencepost/internal/agents/holders"
	"github.com/fencepost/fencepost/internal/lease/resolve"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/storedir"
)

// stopGrace is the time between TERM and KILL for the command of a lease that has ended.
const stopGrace = 2 * time.Second

// edited locates the call's files. If one cannot be located, it warns and goes on with the rest.
func (c *call) edited() []file {
	var files []file
	for _, edit := range c.Edits {
		f, err := c.locate(edit.Path)
		if err != nil {
			c.warnIf(fmt.Errorf("claims on %s were not checked: %w", quote(edit.Path), err))
			continue
		}
		f.whole = edit.Whole
		files = append(files, f)
	}
	return files
}

func (c *call) beforeEdit() error {
	files := c.edited()
	held, err := c.claimAll(files)
	if held != nil && c.refuse(explainHeld(held, files)) {
		for _, l := range held.Holders {
			c.warnIf(c.entry(c.home).Want(pathInTheWay(l.Keys, files)))
		}
		return nil
	}
	// Look for unread changes only after the claim, since the last holder may have changed a file
	// during the wait.
	c.checkStale(files)
	call := holders.Call{Kind: holders.Editing}
	for _, f := range files {
		call.Named = append(call.Named, f.key.Label)
	}
	if c.answer.Deny == "" {
		c.warnIf(c.save(nil, call.Named)...)
		c.warnIf(c.entry(c.home).Begin(c.editKey(), call))
	}
	return err
}

// editKey tells an edit from the holder's others.
func (c *call) editKey() string {
	var key strings.Builder
	for _, edit := range c.Edits {
		key.WriteString(edit.Path + "\x00")
	}
	return key.String()
}

// claimAll claims those of the files that the holder has not claimed yet. After a refusal it
// releases what it has just claimed. If one store fails, it still claims in the others.
func (c *call) claimAll(files []file) (held *service.HeldError, failure error) {
	c.waitEnds = time.Now().Add(c.Wait)
	var stores []*store
	wanted := map[*store][]file{}
	for _, f := range files {
		if c.has(f, byHook) || c.has(f, bySubHolder) {
			continue
		} else if wanted[f.store] == nil {
			stores = append(stores, f.store)
		}
		wanted[f.store] = append(wanted[f.store], f)
	}
	var undo []func()
	for _, s := range stores {
		c.warnIf(c.enter(s))
		size := resolve.MaxResources / 2 // A file may come with a lock.
		if c.WarnOnly {
			size = 1 // The edit goes ahead, so claim all that is free.
		}
		for batch := range slices.Chunk(wanted[s], size) {
			granted, err := c.claim(s, batch)
			refusal, refused := errors.AsType[*service.HeldError](err)
			switch {
			case err == nil:
				undo = append(undo, func() { _ = s.leases.Release(c.ctx, granted.Token) })
			case !refused:
				failure = err
			case c.WarnOnly:
				held = refusal
			default:
				for _, release := range undo {
					release()
				}
				return refusal, nil
			}
		}
	}
	return held, failure
}

// has reports whether a lease that pick chooses covers a file.
func (c *call) has(f file, pick func(*service.Lease, string) bool) bool {
	leases, _ := f.store.live()
	id := c.self.ID()
	for i := range leases {
		if pick(&leases[i], id) && covers(&leases[i], f.key) {
			return true
		}
	}
	return false
}

func (c *call) claim(s *store, files []file) (service.Lease, error) {
	if err := s.choice.BeginClaim(); err != nil {
		return service.Lease{}, err
	}
	var locks, paths []service.Resource
	var keys []rules.Key
	for _, f := range files {
		keys = append(keys, f.key)
		lock, ok := claims.EditLock(f.key)
		ok = ok && (f.tree.IsNested() || c.wrapperToken() != 0)
		if ok {
			locks = append(locks, service.Lock(lock.Label))
		}
		if !ok || !c.isUnderIgnoredClaimsOnly(f) {
			paths = append(paths, service.File(f.path))
		}
	}
	var wait time.Duration
	if !c.WarnOnly {
		wait = time.Until(c.waitEnds)
	}
	if leases, _ := s.live(); slices.ContainsFunc(leases, func(l service.Lease) bool { return isAnothersEdit(&l, c.self.ID()) }) {
		c.rival(s).TakeFiles(keys, wait)
	}
	return s.leases.Claim(c.ctx, service.Request{
		Resources: append(locks, paths...), Owner: c.self.Owner(), Why: claims.Reason, TTL: claimTTL,
		Holder: c.self.ID(), Reentrant: true, HolderPID: c.self.PID,
	}, wait, service.Takeover{Grace: stopGrace, Listener: c})
}

// wrapperToken returns the token of the `fencepost run` that started the agent, or 0.
func (c *call) wrapperToken() service.Token {
	if c.Agent.SharesEnvironment {
		return 0
	}
	return claims.InheritedToken()
}

// ignores reports whether another's claim on held should not keep this agent out. That is so if
// held merely contains the nested working tree that the file is in, or if the agent was started
// under that lease by `fencepost run`.
func (c *call) ignores(l *service.Lease, held rules.Key, tree storedir.Worktree) bool {
	return claims.IsAround(held, tree) || !l.Shared && l.Token == c.wrapperToken()
}

func (c *call) isUnderIgnoredClaimsOnly(f file) bool {
	leases, _ := f.store.live()
	ignored, id := false, c.self.ID()
	for i := range leases {
		for _, key := range leases[i].Keys {
			if leases[i].Holder == id || !rules.Overlaps(key, f.key) {
				continue
			} else if !c.ignores(&leases[i], key, f.tree) {
				return false
			}
			ignored = true
		}
	}
	return ignored
}

// explainHeld words a refused claim for the model.
func explainHeld(held *service.HeldError, files []file) (reason, advice string) {
	if held.Unstopped != "" {
		return held.Unstopped, "Nothing was changed. Tell the user, and do not break that lease yourself."
	}
	var clauses []string
	for _, l := range held.Holders {
		clauses = append(clauses, heldBy(pathInTheWay(l.Keys, files), &l))
	}
	if len(clauses) == 0 && len(held.Waiters) > 0 {
		w := held.Waiters[0]
		clauses = append(clauses, fmt.Sprintf("%s is next in line for %s", who(w.Owner, w.Why), quote(pathInTheWay(w.Keys, files))))
	}
	advice = "Nothing was changed. " + heldAdvice
	if len(held.WaitingForCaller) > 0 {
		advice += " That holder is waiting for a file of yours, so waiting will not help: end your turn, which releases your files."
	}
	return join(clauses), advice
}

// pathInTheWay picks, from the keys of a lease, one that touches the files.
func pathInTheWay(keys []rules.Key, files []file) string {
	for _, key := range keys {
		path := claims.PathOf(key.Label)
		if slices.ContainsFunc(files, func(f file) bool { return rules.Overlaps(rules.FileKey(path, f.key.Folded), f.key) }) {
			return path
		}
	}
	return files[0].key.Label
}

// afterEdit records the edit, and tells the model if it landed without a claim. That cannot be
// prevented, because the agent may wait any time for its user's approval after the claim was
// checked.
func (c *call) afterEdit() error {
	var failure error
	for _, f := range c.edited() {
		defer c.saveEdit(f)()
		c.entry(c.home).Got(f.key.Label)
		leases, err := f.store.live()
		if err != nil {
			failure = err
			continue
		}
		if !c.has(f, isOwn) {
			c.noteUnclaimed(f, leases)
		}
		c.noteOtherWorktrees(f, leases)
		c.warnIf(c.wrote(f))
	}
	return failure
}

func (c *call) noteUnclaimed(f file, leases []service.Lease) {
	now := ""
	if i := slices.IndexFunc(leases, func(l service.Lease) bool { return covers(&l, f.key) }); i >= 0 {
		now = " Now " + heldBy(f.key.Label, &leases[i]) + "."
	}
	c.note(fmt.Sprintf("you changed %s without a claim on it: yours was lost before the edit landed, or you never had one.%s "+
		"The edit may have collided with another's. Read the file again, and tell the user.", quote(f.key.Label), now))
}

// noteOtherWorktrees tells of another holder's claim on the same file in another working tree.
func (c *call) noteOtherWorktrees(f file, leases []service.Lease) {
	inTree, err := filepath.Rel(f.tree.Root, f.key.Label)
	if f.tree.Root == "" || err != nil {
		return
	}
	suffix, id := string(filepath.Separator)+inTree, c.self.ID()
	for _, l := range leases {
		isTwin := func(key rules.Key) bool {
			root, ok := strings.CutSuffix(key.Label, suffix)
			return ok && root != f.tree.Root && storedir.WorktreeOf(root).Root == root
		}
		if !isOwn(&l, id) && claims.HasFile(&l, isTwin) {
			c.note(fmt.Sprintf("%s is also being changed in another worktree, by %s. That is allowed, but the two may conflict when they are merged.",
				quote(inTree), who(l.Owner, l.Why)))
			return
		}
	}
}
