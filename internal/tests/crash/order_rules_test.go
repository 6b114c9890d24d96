//go:build linux && (amd64 || arm64)

package crash

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/fencepost/fencepost/internal/attempt/journal"
)

// These rules are the order of syncs. They are checked at every call of every
// command that a world runs, so they also bind a process that comes after one
// that died between a change and its sync.

// A rule names what must be durable, and before what.
type rule string

const (
	wholeRecord       rule = "a file's contents, before it gets its name"
	fenceBeforeRecord rule = "the fence and the epoch, before the identity is recorded"
	identityFirst     rule = "the identity, before the workspace is made"
	beforeCommand     rule = "epoch, fence, identity, workspace and its record, before the command starts"
	fencedBeforeUse   rule = "the closed fence, before the workspace is removed"
	beforeProof       rule = "the closed fence and the disposal, or the abort, before the proof is published"
	abortBeforeSweep  rule = "the abort, before the unrecorded fence is removed"
	verdictBeforeNext rule = "a verdict, before the next epoch is taken"
	verdictBeforeSaid rule = "a verdict, before it is reported"
	fenceBeforeSaid   rule = "a fence, before its identity or `fenced` is printed"
	epochBeforeHead   rule = "an epoch, before the head names it"
	headBeforeRemoval rule = "a later epoch and its head, before gc removes an attempt"
	purgeBeforeForget rule = "the workspace's removal, before gc records it or removes the attempt"
	renameBeforeSweep rule = "an attempt's move to the trash, before its files are removed"
	proofBeforePurge  rule = "the proof, before a workspace is purged"
)

var allRules = []rule{
	wholeRecord, fenceBeforeRecord, identityFirst, beforeCommand, fencedBeforeUse, beforeProof, abortBeforeSweep, verdictBeforeNext,
	verdictBeforeSaid, fenceBeforeSaid, epochBeforeHead, headBeforeRemoval, purgeBeforeForget, renameBeforeSweep, proofBeforePurge,
}

// need requires that each path would stay as it is in a power failure.
func (w *world) need(r rule, paths ...string) {
	w.applied[r] = true
	for _, path := range paths {
		if !w.disk.lasts(path, w.dir) {
			w.t.Errorf("not yet durable: %s\nthe rule: %s", path, r)
		}
	}
}

// needThere is need for paths that must also exist.
func (w *world) needThere(r rule, paths ...string) {
	w.need(r, paths...)
	for _, path := range paths {
		if !exists(path) {
			w.t.Errorf("missing: %s\nthe rule: %s", path, r)
		}
	}
}

// needClosed requires a fence whose last commit cannot be rolled back.
func (w *world) needClosed(r rule, fence string) {
	w.needThere(r, fence)
	w.need(r, fence+"-journal")
	if !w.committed[fence] || exists(fence+"-journal") {
		w.t.Errorf("not closed: %s\nthe rule: %s", fence, r)
	}
}

func (w *world) needVerdict(r rule, a journal.Attempt) {
	if exists(record(a, "abandoned")) {
		w.need(r, record(a, "abandoned"))
	} else {
		w.needThere(r, record(a, "proof"))
	}
}

func record(a journal.Attempt, name string) string { return filepath.Join(a.Dir, name) }

// checkOrder sees each call that takes effect, before it does.
func (w *world) checkOrder(c call) {
	// A run's starts are counted in a file's name, and no verdict rests on them.
	if c.op == opLink || c.op == opRename && !isStaging(c) && !strings.Contains(c.path, "/starts/") {
		if w.applied[wholeRecord] = true; w.disk.contents[c.from] {
			w.t.Errorf("not yet durable: %s\nthe rule: %s", c.from, wholeRecord)
		}
	}
	if fence, ok := strings.CutSuffix(c.path, "-journal"); ok && c.op == opUnlink {
		w.committed[fence] = w.committed[fence] || w.rewritten[fence]
	} else if c.op == opWrite {
		w.rewritten[c.path] = true
	}
	if rest, ok := strings.CutPrefix(c.path, w.store+"/attempts/"); ok {
		w.checkJournalOrder(c, append(strings.Split(rest, "/"), "", ""))
	} else if rest, ok := strings.CutPrefix(c.path, w.store+"/workspaces/"); ok {
		w.checkWorkspaceOrder(c, strings.Split(rest, "."))
	}
}

// checkJournalOrder gets the parts of a path: run, epoch, record.
func (w *world) checkJournalOrder(c call, parts []string) {
	run := w.journal.Run(parts[0])
	epoch, _ := strconv.Atoi(parts[1])
	a, removes := run.Attempt(epoch), c.op == opUnlink || c.op == opRmdir
	var records journal.Records
	if c.op == opLink || removes && parts[2] == "fence" { // no other rule needs them, and reading is slow
		records, _ = a.Read()
	}
	switch name := parts[2]; {
	case parts[1] == "head" && c.op == opCreate:
		if named, _ := strconv.Atoi(name); exists(run.Attempt(named).Dir) && !w.reused(run, named) {
			w.need(epochBeforeHead, run.Attempt(named).Dir)
		}
	case strings.HasPrefix(parts[1], ".gone-starts-"): // a draft, and no attempt
	case strings.HasPrefix(parts[1], ".gone-") && c.op == opRename:
		w.checkRemoval(run, c.from)
	case strings.HasPrefix(parts[1], ".gone-") && removes:
		w.need(renameBeforeSweep, filepath.Join(filepath.Dir(a.Dir), parts[1]))
	case epoch == 0:
	case name == "" && c.op == opMkdir:
		if w.reused(run, epoch) {
			w.phantoms[a.Dir] = true
		} else if epoch > 1 {
			w.needVerdict(verdictBeforeNext, run.Attempt(epoch-1))
		}
	case w.phantoms[a.Dir]: // Nothing runs there, and nothing rests on it.
	case name == "fence" && removes && records.Identity != nil && records.Setup() == nil && !w.created[a.Dir]:
		w.need(abortBeforeSweep, record(a, "identity"))
	case c.op != opLink:
	case name == "identity" && draftHas(c, `"fence"`):
		w.needThere(fenceBeforeRecord, a.Dir)
		if w.disk.names[a.FencePath()] || w.disk.contents[a.FencePath()] {
			w.t.Errorf("not yet durable: %s\nthe rule: %s", a.FencePath(), fenceBeforeRecord)
		}
	case name == "proof" && records.Setup() == nil:
		w.needThere(beforeProof, record(a, "identity"))
	case name == "proof":
		w.needProvable(a, records)
	case name == "purged":
		w.need(purgeBeforeForget, records.Proof.Workspace.Path)
	}
}

func (w *world) needProvable(a journal.Attempt, records journal.Records) {
	// A controller that died may have left the fence's own directory for the proof's sync.
	delete(w.disk.names, filepath.Dir(a.FencePath()))
	w.needClosed(beforeProof, a.FencePath())
	if records.Workspace != nil && w.disk.names[records.Workspace.Ref.Path()] {
		w.t.Errorf("not yet durable: %s\nthe rule: %s", records.Workspace.Ref.Path(), beforeProof)
	}
}

func draftHas(c call, text string) bool {
	data, _ := os.ReadFile(c.from)
	return strings.Contains(string(data), text)
}

// reused reports whether the run is past an epoch.
func (w *world) reused(run journal.Run, epoch int) bool {
	epochs, _ := run.Epochs()
	return len(epochs) > 0 && slices.Max(epochs) > epoch
}

func (w *world) checkRemoval(run journal.Run, dir string) {
	epoch, _ := strconv.Atoi(filepath.Base(dir))
	if records, _ := run.Attempt(epoch).Read(); records.Proof != nil && records.Proof.Workspace != nil {
		path := records.Proof.Workspace.Path
		if w.applied[purgeBeforeForget] = true; exists(path) || w.disk.names[path] {
			w.t.Errorf("not durably gone: %s\nthe rule: %s", path, purgeBeforeForget)
		}
	}
	if strings.HasPrefix(run.ID, "auto-") && epoch == 1 {
		return
	}
	// A rival may since have replaced the head with a higher one.
	w.applied[headBeforeRemoval] = true
	if w.lastingHead[run.ID] <= epoch {
		w.t.Errorf("only head %d is durable at the removal of %s\nthe rule: %s", w.lastingHead[run.ID], dir, headBeforeRemoval)
	}
}

// noteHeads remembers the highest head of each run that has become durable.
func (w *world) noteHeads() {
	heads, _ := filepath.Glob(w.store + "/attempts/*/head/*")
	for _, head := range heads {
		dir := filepath.Dir(filepath.Dir(head))
		epoch, _ := strconv.Atoi(filepath.Base(head))
		if id := filepath.Base(dir); w.disk.lasts(head, w.dir) {
			w.lastingHead[id] = max(w.lastingHead[id], epoch)
		}
	}
}

// checkWorkspaceOrder gets the parts of a workspace's name: run, epoch, and the rest of the path.
func (w *world) checkWorkspaceOrder(c call, parts []string) {
	epoch, _ := strconv.Atoi(parts[1])
	a, top := w.journal.Run(parts[0]).Attempt(epoch), !strings.Contains(parts[2], "/")
	switch {
	case c.op == opMkdir:
		w.needThere(identityFirst, record(a, "identity"))
	case c.op != opUnlink && c.op != opRmdir:
	case top && w.created[a.Dir] && !exists(record(a, "workspace")): // Provision undoes its own work.
	case top && exists(record(a, "workspace")) && !exists(record(a, "proof")):
		w.needClosed(fencedBeforeUse, a.FencePath())
	default:
		w.needThere(proofBeforePurge, record(a, "proof"))
	}
}

// checkStart sees the keeper start the command.
func (w *world) checkStart() {
	runs, _ := w.journal.Runs()
	for _, id := range runs {
		latest, _ := w.journal.Run(id).Latest()
		a := w.journal.Run(id).Attempt(latest)
		if records, _ := a.Read(); latest > 0 && records.Proof == nil && records.Abandoned == nil {
			w.needThere(beforeCommand, a.FencePath(), record(a, "identity"), record(a, "workspace"))
			if records.Workspace != nil {
				w.needThere(beforeCommand, records.Workspace.Ref.Path())
			}
			return
		}
	}
	w.t.Errorf("a command starts, and no attempt is open")
}
