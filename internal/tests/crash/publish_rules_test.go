//go:build linux && (amd64 || arm64)

package crash

import (
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/fencepost/fencepost/internal/attempt/journal"
)

// These rules bind the worlds in which attempts publish.
const (
	outputBeforeIntent  rule = "the whole output and its name, before the proof says that it is being published"
	intentBeforeRename  rule = "that proof and the output's permissions, before the output takes the path's place"
	renameBeforeOutcome rule = "both names of the rename, before the outcome is recorded"
	outcomeBeforeTidy   rule = "the outcome, before the staging directory is removed"
	outcomeBeforeFinal  rule = "the outcome and the disposal, before the proof is replaced"
	newerBeforeDrop     rule = "the newer result and its outcome, before an older one is deleted"
	resultBeforeSuccess rule = "the result and the verdict, before a command that published exits with 0"
)

var publishRules = []rule{outputBeforeIntent, intentBeforeRename, renameBeforeOutcome, outcomeBeforeTidy, outcomeBeforeFinal, newerBeforeDrop, resultBeforeSuccess}

// observeCommand notes what the user's command creates. It syncs nothing itself.
func (w *world) observeCommand(c call) {
	if w.result != "" && under(w.journal.Workspaces(), c.path) && (c.op == opCreate || c.op == opMkdir) {
		w.disk.names[c.path], w.disk.contents[c.path] = true, true
	}
}

// isStaging reports whether a call gives the output a name in its staging directory.
func isStaging(c call) bool {
	return c.op == opRename && strings.HasPrefix(filepath.Base(filepath.Dir(c.path)), "publish.")
}

// checkPublishing sees each call that is let through, before it happens.
func (w *world) checkPublishing(c call) {
	if w.result == "" || c.op.looks() {
		return
	}
	w.published() // whole, whenever a crash or a reader may come
	if c.op == opChmod && under(w.journal.Workspaces(), c.path) {
		w.disk.contents[c.path] = true
	}
	if !takesEffect(c) {
		return
	}
	name := filepath.Base(c.path)
	switch {
	case c.op == opRename && c.path == w.result:
		w.checkReplacement(c.from)
	case under(filepath.Dir(w.result), c.path):
		w.t.Errorf("%s of %s, which is the user's", c.op, c.path)
	case c.op == opRename && name == "dropped":
		w.needThere(newerBeforeDrop, record(w.attempt(w.published()), "publication"))
		w.needThere(newerBeforeDrop, treeOf(w.result)...)
	case c.op == opLink && name == "proof" && draftHas(c, `"state":"publishing"`):
		for _, path := range treeOf(filepath.Join(stagingOf(w.attemptAt(c.path)), "output")) {
			w.needThere(outputBeforeIntent, path)
		}
	case c.op == opLink && name == "publication" && !draftHas(c, `"refusal"`) && !exists(c.path):
		w.need(renameBeforeOutcome, w.result, w.renamedFrom[w.attemptAt(c.path).Epoch])
	case c.op == opRmdir && strings.HasPrefix(name, "publish.") && w.isPublishing(w.attemptAt(c.path)):
		w.needThere(outcomeBeforeTidy, record(w.attemptAt(c.path), "publication"))
	case c.op == opRename && name == "proof" && w.isPublishing(w.attemptAt(c.path)):
		a := w.attemptAt(c.path)
		w.needThere(outcomeBeforeFinal, record(a, "publication"))
		w.need(outcomeBeforeFinal, filepath.Dir(stagingOf(a)))
	}
}

func (w *world) checkReplacement(from string) {
	a := w.attemptAt(from)
	if latest, _ := w.journal.Run(runID).Latest(); latest != a.Epoch || w.renamedFrom[a.Epoch] != "" {
		w.t.Errorf("epoch %d replaces the result of epoch %d, and the latest is %d", a.Epoch, w.published(), latest)
	}
	w.renamedFrom[a.Epoch] = from
	w.needThere(intentBeforeRename, record(a, "proof"))
	if !w.isPublishing(a) || w.disk.contents[from] {
		w.t.Errorf("not yet ready: %s\nthe rule: %s", from, intentBeforeRename)
	}
}

func (w *world) isPublishing(a journal.Attempt) bool {
	records, _ := a.Read()
	return records.Proof != nil && records.Proof.State == journal.Publishing
}

// attemptAt returns the attempt of a record, or of a path in a workspace.
func (w *world) attemptAt(path string) journal.Attempt {
	number := filepath.Base(filepath.Dir(path))
	if rest, ok := strings.CutPrefix(path, w.journal.Workspaces()+"/"); ok {
		number = strings.Split(rest, ".")[1]
	}
	epoch, _ := strconv.Atoi(number)
	return w.attempt(epoch)
}

func stagingOf(a journal.Attempt) string {
	records, _ := a.Read()
	workspace := records.Workspace.Ref.Path()
	return filepath.Join(workspace, "publish"+filepath.Ext(workspace))
}

// treeOf lists root, whether it exists or not, and all under it.
func treeOf(root string) (paths []string) {
	_ = filepath.WalkDir(root, func(path string, _ fs.DirEntry, _ error) error {
		paths = append(paths, path)
		return nil
	})
	return paths
}

// emptySite is the directory of a path that had no result to begin with.
const emptySite = "empty"

func (w *world) beganEmpty() bool { return filepath.Base(filepath.Dir(w.result)) == emptySite }

// published returns the epoch whose result is at the path. It must be whole.
func (w *world) published() int {
	epoch, whole := resultAt(w.result)
	if !whole && (exists(w.result) || !w.beganEmpty()) {
		w.t.Errorf("%s is not a whole result: %v", w.result, treeOf(w.result))
	}
	return epoch
}

// resultAt reads a file that has an epoch in it, or a directory of two that agree.
func resultAt(path string) (epoch int, whole bool) {
	if info, err := os.Lstat(path); err == nil && info.IsDir() {
		first, firstWhole := resultAt(filepath.Join(path, "a"))
		second, secondWhole := resultAt(filepath.Join(path, "sub", "b"))
		return first, firstWhole && secondWhole && first == second
	}
	data, _ := os.ReadFile(path)
	epoch, err := strconv.Atoi(strings.TrimSpace(string(data)))
	return epoch, err == nil
}
