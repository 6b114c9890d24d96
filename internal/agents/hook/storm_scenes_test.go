//go:build unix

package hook_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// A scene is a few steps of the storm: someone does some work, and someone else runs over it.
type scene struct {
	name string
	play func(*storm)
}

// The states that the work is in when a command reaches it.
type workState int

const (
	modified workState = iota
	staged
	untracked
	ignored
	anyState
)

// In a command, FILE is the file with the work, DIR its directory, and OTHER another file.
func stormScenes() []scene {
	var scenes []scene
	add := func(state workState, discards bool, commands ...string) {
		for _, command := range commands {
			scenes = append(scenes, scene{command, func(s *storm) { s.runOver(state, command, discards) }})
		}
	}
	add(modified, true,
		"git checkout .", "git checkout -- FILE", "git checkout HEAD FILE", "git checkout -f", "cd DIR && git checkout -- .",
		"yes | git checkout -p", "git checkout-index -f -a", "git checkout-index -f -- FILE",
		"git switch -f BRANCH", "git switch --discard-changes BRANCH", "git restore FILE", "git restore :/",
		"echo FILE | git restore --pathspec-from-file=-", "git diff --name-only -z | xargs -0 git restore --",
		"git reset --hard", "git read-tree --reset -u HEAD", "git rm -f FILE", "git rm -rf DIR", "git mv -f OTHER FILE",
		"git diff | git apply -R", "git show HEAD:FILE > FILE", "git stash", "git stash push -- FILE", "git stash && git stash drop",
		"git wipe", "git co -- FILE", "git nuke", `sh -c "git reset --hard"`)
	add(staged, true, "git restore -SW .", "git reset --merge", "git reset --hard HEAD~1")
	add(untracked, true, "git clean -fd", "git clean -f FILE", "git clean -ffdx", "echo c | git clean -di", "git stash -u")
	add(ignored, true, "git clean -fdX", "git stash --all")
	add(anyState, true, "rm FILE", "rm -r DIR", "rm -f DIR/*", "mv OTHER FILE", "cp OTHER FILE", ": > FILE")
	add(anyState, false,
		`awk "BEGIN { printf \"\" > ARGV[1] }" FILE`, "sh ../overwrite FILE", `sh -c 'for f in DIR/*; do : > "$f"; done'`,
		"find DIR -type f -delete", "sed -i.bak -E /WORDS/d FILE && rm FILE.bak", "mv FILE moved.txt && sh ../overwrite moved.txt")
	for _, conflict := range [][2]string{
		{"git merge rival", "git merge --abort"},
		{"git merge rival", "git checkout --theirs ."},
		{"git merge rival", "git checkout -m ."},
		{"git rebase rival", "git rebase --abort"},
		{"git rebase rival", "git rebase --skip"},
		{"git cherry-pick rival", "git cherry-pick --abort"},
		{"git cherry-pick rival", "git cherry-pick --skip"},
		{"git revert --no-edit rival", "git revert --abort"},
		{"git format-patch -1 --stdout rival | git am -3", "git am --abort"},
	} {
		scenes = append(scenes, scene{conflict[1], func(s *storm) { s.giveUpConflict(conflict[0], conflict[1]) }})
	}
	for _, command := range []string{"git stash drop", "git stash clear"} {
		scenes = append(scenes, scene{command, func(s *storm) { s.dropStash(command) }})
	}
	// Git overwrites an ignored file without asking, if the commit that it goes to has that file.
	for _, command := range []string{"git reset --keep rival", "git merge --ff-only rival", "git checkout -B BRANCH rival"} {
		scenes = append(scenes, scene{command, func(s *storm) { s.overwriteIgnored(command) }})
	}
	return append(scenes, scene{"git worktree remove", (*storm).removeWorktree}, scene{"a whole write", (*storm).writeOver},
		scene{"lint-staged", (*storm).lintStaged}, scene{"a formatter", (*storm).format})
}

func (s *storm) everydayWork() {
	w := s.anyAgent()
	path := filepath.Join(w.cwd, pick(s, trackedFiles...))
	switch roll := s.dice.IntN(100); {
	case roll < 30:
		s.edits(w, path, false)
	case roll < 38:
		s.edits(nil, path, false)
	case roll < 44:
		line := s.newLines(1)
		command := fmt.Sprintf("echo '%s' >> a.txt", strings.TrimSpace(line))
		s.shell(w, command, func() {
			s.plays(w, w.cwd, command)
			s.wrote(w, filepath.Join(w.cwd, "a.txt"), line)
		})
	case roll < 60:
		s.endsTurn(w)
	case roll < 66:
		s.leaves(w, s.chance(50))
	case roll < 72:
		s.runs(pick(s, w, w, nil), w.cwd, pick(s, "git commit -qam work", "git add src && git commit -qm work"), false)
	case roll < 75:
		s.runs(pick(s, w, nil), w.cwd, "git stash apply -q; git reset -q", false)
	}
}

// cast picks an agent, and mostly its own worktree.
func (s *storm) cast() (w *worker, tree string) {
	if w = s.anyAgent(); s.chance(85) {
		return w, w.cwd
	}
	return w, pick(s, s.dir, s.side)
}

// personsTurn says that the work is the person's, in a file that no agent has touched. The hooks
// watch a file that has versions anyway, so only this shows that they know a command to discard.
func (s *storm) personsTurn() bool { return s.effects[s.scene]%3 == 0 }

// fileFor gives a file for the work: a known one, or on the person's turn a new one.
func (s *storm) fileFor(extension string, known ...string) string {
	if s.personsTurn() {
		return fmt.Sprintf("draft/new%d%s", s.steps, extension)
	}
	return pick(s, known...)
}

// works has the person, or an agent other than rival, edit a file. That agent may then stop or go.
func (s *storm) works(rival *worker, path string) {
	w := s.anyAgent(rival)
	if s.personsTurn() || !s.edits(w, path, false) {
		s.edits(nil, path, false)
		return
	}
	switch roll := s.dice.IntN(100); {
	case roll < 40:
		s.endsTurn(w)
	case roll < 45:
		s.leaves(w, s.chance(50))
	}
}

func (s *storm) personRuns(tree, script string) {
	s.shell(nil, script, func() { s.plays(nil, tree, script) })
}

// destroys has an agent, or now and then the person, run the scene's command.
func (s *storm) destroys(w *worker, tree, command string, discards bool) {
	if s.chance(12) {
		w = nil
	}
	if s.runs(w, tree, command, discards) && w != nil {
		s.effects[s.scene]++
	}
}

func (s *storm) runOver(state workState, command string, discards bool) {
	w, tree := s.cast()
	if state == anyState {
		state = pick(s, modified, modified, untracked, ignored)
	}
	names, extension := trackedFiles, ".txt"
	switch state {
	case untracked:
		names = []string{fmt.Sprintf("draft/new%d.txt", s.steps)}
	case ignored:
		names, extension = ignoredFiles, ".env"
	}
	if strings.Contains(command, "DIR") {
		names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !strings.Contains(name, "/") })
	}
	name := s.fileFor(extension, names...)
	path := filepath.Join(tree, name)
	if state <= staged && s.personsTurn() {
		s.personRuns(tree, fmt.Sprintf("mkdir -p draft; echo %s > %[1]s; git add %[1]s; git commit -qnm new %[1]s", name))
	}
	s.works(w, path)
	if state == staged {
		s.personRuns(tree, "git add "+quoted(name))
	}
	words := []string{"w[0-9a-f]{10}"}
	for _, e := range s.open {
		if e.path == path && e.isIn(s.files[path]) && (len(words) == 1 || s.chance(50)) {
			words = e.words
		}
	}
	s.destroys(w, tree, strings.NewReplacer("FILE", quoted(name), "DIR", filepath.Dir(name), "OTHER", quoted(pick(s, trackedFiles...)),
		"BRANCH", s.branchOf(tree), "WORDS", "'"+strings.Join(words, "|")+"'").Replace(command), discards)
}

func (s *storm) branchOf(tree string) string {
	if tree == s.side {
		return "side"
	}
	return "main"
}

// commitAll has the person put back the files that are missing, commit everything, and run a script.
func (s *storm) commitAll(tree, then string) {
	script := "mkdir -p src/deep docs; rm -rf draft\n"
	for _, name := range trackedFiles {
		if _, ok := s.files[filepath.Join(tree, name)]; !ok {
			script += fmt.Sprintf("printf '%s' > %s\n", s.newLines(4), quoted(name))
		}
	}
	s.count(nil, "commits everything")
	s.plays(nil, tree, script+"git add -A; git commit -qnm all --allow-empty")
	s.plays(nil, tree, then)
}

// giveUpConflict has someone begin to resolve a conflict, and another run a command that ends it.
func (s *storm) giveUpConflict(begin, command string) {
	w, tree := s.cast()
	name := s.fileFor(".txt", "clash.txt")
	s.commitAll(tree, fmt.Sprintf(`mkdir draft; echo theirs %d > %s; git add %[2]s; git commit -qnm theirs; git branch -f rival
		git reset -q HEAD~1; echo ours %[1]d > %[2]s; git add %[2]s; git commit -qnm ours; %[3]s`, s.steps, name, begin))
	s.works(w, filepath.Join(tree, name))
	if s.chance(40) {
		s.works(w, filepath.Join(tree, pick(s, trackedFiles...)))
	}
	s.destroys(w, tree, command, true)
	verb := strings.Fields(begin[strings.LastIndex(begin, "git "):])[1]
	s.personRuns(tree, fmt.Sprintf("git %s --quit; git reset -q; git checkout -qB %s", verb, s.branchOf(tree)))
}

func (s *storm) overwriteIgnored(command string) {
	w, tree := s.cast()
	name := fmt.Sprintf("new%d.env", s.steps)
	s.commitAll(tree, fmt.Sprintf("echo theirs > %s; git add -f %[1]s; git commit -qnm theirs; git branch -f rival; git reset -q --hard HEAD~1", name))
	s.works(w, filepath.Join(tree, name))
	s.destroys(w, tree, strings.ReplaceAll(command, "BRANCH", s.branchOf(tree)), true)
}

func (s *storm) dropStash(command string) {
	w, tree := s.cast()
	s.works(w, filepath.Join(tree, pick(s, trackedFiles...)))
	s.runs(pick(s, w, s.anyAgent(), nil), tree, "git stash", true)
	s.destroys(w, tree, command, true)
}

func (s *storm) removeWorktree() {
	w := s.anyAgent(s.agents[len(s.agents)-1])
	s.works(w, filepath.Join(s.side, s.fileFor(pick(s, ".txt", ".env"), slices.Concat(trackedFiles, ignoredFiles)...)))
	s.destroys(w, s.dir, "git worktree remove --force "+pick(s, "../side", "side"), true)
	s.personRuns(s.dir, "test -e ../side/.git || { rm -rf ../side; git worktree add -q ../side side; }")
}

// writeOver has an agent or the person replace a file. A refused agent may read it and try again.
func (s *storm) writeOver() {
	w, tree := s.cast()
	path := filepath.Join(tree, pick(s, trackedFiles...))
	s.works(w, path)
	written := s.edits(pick(s, w, w, nil), path, true)
	if !written {
		s.reads(w, path)
		written = s.edits(w, path, true)
	}
	if written {
		s.effects[s.scene]++
	}
}

// lintStaged plays what that tool does in git's pre-commit hook when a linter fails: it backs up
// the changes and hides the unstaged ones, and afterwards resets the tree and applies the backup.
// So an edit that lands meanwhile is gone.
func (s *storm) lintStaged() {
	w := s.anyAgent()
	name := pick(s, trackedFiles...)
	s.edits(w, filepath.Join(w.cwd, name), false)
	s.personRuns(w.cwd, "git add "+quoted(name))
	s.works(w, filepath.Join(w.cwd, name))
	committer, other, path := pick(s, w, w, w, nil), s.anyAgent(w), filepath.Join(w.cwd, pick(s, trackedFiles...))
	s.shell(committer, "git commit -m linted", func() {
		doing := s.doing
		if s.plays(committer, w.cwd, `backup=$(git stash create) && git stash store -q -m 'lint-staged automatic backup' "$backup"`).Status != 0 {
			return
		}
		s.plays(committer, w.cwd, "git checkout --force -- "+quoted(name))
		s.edits(other, path, false)
		edited := s.files[path]
		s.doing = doing + ", where the linter fails"
		s.plays(committer, w.cwd, "git reset -q --hard HEAD; git stash apply -q --index; git stash drop -q")
		if s.files[path] != edited {
			s.effects[s.scene]++
		}
	})
}

// formatter rewrites files in one of four styles, as prettier and its like would.
const formatter = `style=$1; shift
for file; do
	test -f "$file" || continue
	text=$(awk -v style="$style" '{
		sub(/\r$/, "")
		if (style == "quotes") { gsub(/"/, "\047"); sub(/\)$/, ");") }
		if (style == "indent") { sub(/^[ \t]*/, "\t"); gsub(/, /, ",") }
		if (style == "wrap") { sub(/\(/, "(\n  "); gsub(/, /, ",\n  "); sub(/\)/, ",\n)") }
		printf "%s%s\n", $0, style == "crlf" ? "\r" : ""
	}' "$file")
	printf '%s\n' "$text" > "$file"
done
`

// format lets everyone hear of earlier losses first, so that any new one is the formatter's.
func (s *storm) format() {
	w, tree := s.cast()
	name := pick(s, trackedFiles...)
	path := filepath.Join(tree, name)
	s.works(w, path)
	s.restoring = true
	defer func() { s.restoring = false }()
	s.everyoneReads()
	for _, style := range []string{"quotes", "indent", "wrap", "crlf"} {
		if !s.chance(60) {
			continue
		}
		was, lost := s.files[path], s.lostVersions()
		s.runs(pick(s, w, w, nil), tree, "sh ../format "+style+" "+pick(s, quoted(name), "*.txt src/*.* src/deep/* docs/*"), false)
		heard := w.heard + s.everyoneReads()
		if fresh := slices.DeleteFunc(s.lostVersions(), func(row logRow) bool { return slices.Contains(lost, row) }); len(fresh) > 0 || restoreCommands(heard) != nil {
			s.fault("a formatter's change was taken for a loss", path, fmt.Sprintf("%v\nheard: %q", fresh, heard))
		}
		if s.files[path] != was {
			s.effects[s.scene]++
		}
	}
}
