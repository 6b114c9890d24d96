//go:build unix

package hook_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

// This file runs the storm: four agents and a person in one repository with two worktrees.
// storm_scenes_test.go has what they do, and storm_oracle_test.go what must hold meanwhile.

func TestAStormOfAgentsAndAPersonLosesNoWork(t *testing.T) {
	full := !testhelpers.Quick()
	steps, seed := 100, uint64(1)
	if full {
		steps = 2000
	}
	if given := os.Getenv("FENCEPOST_TEST_SEED"); given != "" {
		var err error
		seed, err = strconv.ParseUint(given, 10, 64)
		require.NoError(t, err, "FENCEPOST_TEST_SEED")
	}
	t.Logf("FENCEPOST_TEST_SEED=%d", seed)

	s := newStorm(t, seed)
	scenes := stormScenes()
	s.dice.Shuffle(len(scenes), func(i, j int) { scenes[i], scenes[j] = scenes[j], scenes[i] })
	for round := 0; s.steps < steps; round++ {
		next := scenes[round/2%len(scenes)]
		if round%2 == 1 { // Every other turn goes to the scene that has shown least.
			next = slices.MinFunc(scenes, func(a, b scene) int { return s.effects[a.name] - s.effects[b.name] })
		}
		s.scene = "everyday work"
		s.everydayWork()
		s.scene = next.name
		next.play(s)
		if round%25 == 24 {
			s.checkVersions(false)
		}
	}
	s.scene = "the end"
	s.everyoneReads()
	s.checkVersions(true)
	s.reportFaults()

	t.Logf("%d steps, %d versions checked, %d losses told to their authors and %d to their destroyers, %d restored, %d refusals, %d overridden",
		s.steps, len(s.owed), s.authorsTold, s.destroyersTold, s.restores, s.refusals, s.overrides)
	assert.Greater(t, len(s.owed), steps/4, "versions")
	assert.Greater(t, s.authorsTold, steps/50, "losses told to their authors")
	assert.Greater(t, s.destroyersTold, steps/50, "losses told to their destroyers")
	if full {
		assert.Greater(t, min(s.restores, s.refusals, s.overrides), steps/100, "restores, refusals and overrides")
		for _, scene := range scenes {
			assert.GreaterOrEqual(t, s.effects[scene.name], 3, "%s destroyed too little", scene.name)
		}
	}
}

type storm struct {
	*project
	oracle
	dice   *rand.Rand
	agents [4]*worker
	// side is the linked worktree, beside the main one.
	side string

	scene                             string
	steps, hired, refusals, overrides int
	// effects counts, by scene, the times that it destroyed uncommitted work, or reformatted it.
	effects map[string]int
}

// A worker is an agent in the storm. Where one is asked for, nil is the person.
type worker struct {
	agent
	// heard is what the hooks of its current call have said to the model.
	heard string
}

func (w *worker) String() string {
	if w == nil {
		return "the person"
	}
	return w.name + ":" + w.id
}

var (
	trackedFiles = []string{"a.txt", "b.txt", "src/c.txt", "src/d.js", "src/deep/e.js", "docs/my notes.md", "docs/été.md"}
	ignoredFiles = []string{"local.env", "private/keys.env"}
)

func newStorm(t *testing.T, seed uint64) *storm {
	s := &storm{project: newRepository(t), oracle: newOracle(), dice: rand.New(rand.NewPCG(seed, 0)), effects: map[string]int{}}
	s.side = s.path("../side")
	s.write(".gitignore", "*.env\n")
	s.write("../format", formatter)
	s.write("../overwrite", `echo "generated from $(cksum < "$1")" > "$1"`)
	for _, name := range trackedFiles {
		s.write(name, s.newLines(6))
	}
	s.must(`git config gc.auto 0 && git config alias.wipe 'reset --hard' && git config alias.co checkout &&
		git config alias.nuke '!git reset --hard && git clean -fd' && git branch -M main &&
		git add . && git commit -qm more && git worktree add -q -b side ../side`)
	s.files = s.snapshot()
	for seat := range s.agents {
		s.hire(seat)
	}
	return s
}

func pick[T any](s *storm, from ...T) T { return from[s.dice.IntN(len(from))] }

func (s *storm) chance(percent int) bool { return s.dice.IntN(100) < percent }

// newLines makes lines like code, each with three words that occur nowhere else.
func (s *storm) newLines(count int) string {
	var text strings.Builder
	word := func() string { return fmt.Sprintf("w%010x", s.dice.Uint64()>>24) }
	for range count {
		fmt.Fprintf(&text, "%s(\"%s\", \"%s\")\n", word(), word(), word())
	}
	return text.String()
}

// hire seats a new agent, of a kind that none of the others is. The last seat is in the linked worktree.
func (s *storm) hire(seat int) {
	free := slices.DeleteFunc(slices.Clone(agentNames), func(name string) bool {
		return slices.ContainsFunc(s.agents[:], func(w *worker) bool { return w != nil && w.name == name })
	})
	s.hired++
	w := &worker{agent: s.agent(pick(s, free...)).conversation(fmt.Sprint("c", s.hired))}
	if seat == len(s.agents)-1 {
		w.cwd = s.side
	}
	s.agents[seat] = w
	w.hook(start, "", nil)
}

func (s *storm) anyAgent(but ...*worker) *worker {
	return pick(s, slices.DeleteFunc(slices.Clone(s.agents[:]), func(w *worker) bool { return slices.Contains(but, w) })...)
}

func (s *storm) count(w *worker, what string) {
	s.steps++
	s.doing = fmt.Sprintf("step %d, %v: %s", s.steps, w, strings.ReplaceAll(what, filepath.Dir(s.dir)+"/", ""))
}

// send runs one hook, and returns whether it refused.
func (s *storm) send(w *worker, step step, tool string, args object) bool {
	told := w.hook(step, tool, args)
	w.heard += told.deny + told.note + told.goOn
	if told.deny != "" {
		s.refusals++
	}
	return told.deny != ""
}

// call plays one call of a tool, with its hooks, and returns false if it was refused.
func (s *storm) call(w *worker, tool string, args object, do func()) bool {
	due := s.beginCall(w)
	allowed := !s.send(w, before, tool, args)
	if allowed {
		do()
		s.send(w, after, tool, args)
	}
	s.endCall(w, due)
	return allowed
}

func (s *storm) reads(w *worker, path string) {
	name, _ := filepath.Rel(w.cwd, path)
	tool, args := w.readCall(name)
	if w.name == "codex" {
		args = object{"command": "cat " + quoted(name)}
	}
	s.count(w, "reads "+path)
	s.call(w, tool, args, func() { s.sawFile(w, path) })
}

func (s *storm) everyoneReads() (heard string) {
	for _, w := range s.agents {
		s.reads(w, filepath.Join(w.cwd, ".gitignore"))
		heard += w.heard
	}
	return heard
}

func (s *storm) endsTurn(w *worker) {
	s.count(w, "ends its turn")
	due := s.beginCall(w)
	s.send(w, stop, "", nil)
	if w.name != "opencode" { // It takes no answer to this event, so it hears in its next call.
		s.endCall(w, due)
	}
	if w.heard != "" { // It was sent back to work, and now stops again.
		s.send(w, stop, "", object{"stop_hook_active": true})
	}
}

func (s *storm) leaves(w *worker, killed bool) {
	s.count(w, fmt.Sprint("leaves, killed: ", killed))
	if !killed {
		w.hook(end, "", nil)
	}
	w.process.Kill()
	s.hire(slices.Index(s.agents[:], w))
}

// edits adds lines somewhere in a file, or with whole replaces it by them.
func (s *storm) edits(w *worker, path string, whole bool) bool {
	old, exists := s.files[path]
	added := s.newLines(1 + s.dice.IntN(3))
	content := added
	if !whole {
		lines := strings.SplitAfter(old, "\n")
		content = strings.Join(slices.Insert(lines, s.dice.IntN(len(lines)), added), "")
	}
	s.count(w, fmt.Sprintf("edits %s, whole: %v", path, whole))
	write := func() {
		require.NoError(s, os.MkdirAll(filepath.Dir(path), 0o755))
		require.NoError(s, os.WriteFile(path, []byte(content), 0o644))
		s.observe(w, true)
	}
	if w == nil {
		write()
		return true
	}
	name, _ := filepath.Rel(w.cwd, path)
	tool, args := w.editCall(name, whole || !exists)
	if w.name == "cursor" { // It has one tool for both.
		tool, args = w.editCall(name, false)
	}
	return s.call(w, tool, args, func() {
		if exists {
			s.owe(path, old, "the content before an edit")
		}
		write()
		s.owe(path, content, "the content after an edit")
		s.wrote(w, path, added)
	})
}

// plays runs a script with no hooks around it. It may fail, as git often does in a storm.
func (s *storm) plays(w *worker, dir, script string) outcome {
	var result outcome
	if script = "cd " + quoted(dir) + " || exit\n" + script; w == nil {
		result = s.sh(script)
	} else {
		result = w.sh(script)
	}
	s.askGit(script)
	s.observe(w, false)
	return result
}

// shell plays a call of the shell tool, in which do stands for the command.
func (s *storm) shell(w *worker, command string, do func()) bool {
	s.count(w, command)
	if w == nil {
		do()
		return true
	}
	return s.call(w, w.vocabulary().shell, object{"command": command}, func() {
		was := s.files
		do()
		s.oweResults(was, shellPaths(w.cwd, command))
	})
}

// runs has a command run in a worktree, and sometimes overrides a refusal. It returns whether
// the command destroyed uncommitted work, all of which is owed if an agent discarded it.
func (s *storm) runs(w *worker, tree, command string, discards bool) (destroyed bool) {
	dir := tree
	if w != nil {
		if dir = w.cwd; tree != dir {
			elsewhere, _ := filepath.Rel(dir, tree)
			if rest, ok := strings.CutPrefix(command, "git "); ok && !strings.ContainsAny(rest, "|&") && s.chance(50) {
				command = "git -C " + quoted(elsewhere) + " " + rest
			} else {
				command = "cd " + quoted(elsewhere) + " && " + command
			}
		}
	}
	do := func() {
		was, stashes := s.uncommitted(), maps.Clone(s.stashes)
		s.plays(w, dir, command)
		for _, v := range s.destroyedOf(was, stashes) {
			destroyed = true
			if discards && w != nil {
				s.owe(v.path, v.content, "what a command discarded")
			}
		}
	}
	if !s.shell(w, command, do) && s.chance(60) {
		s.overrides++
		command = "FENCEPOST_OVERRIDE=1 " + command
		if !s.shell(w, command, do) {
			s.fault("the override did not work", "", w.heard)
		}
	}
	return destroyed
}

// sometimesRestores runs the command that an agent has just been given, for the losses that it was told of.
func (s *storm) sometimesRestores(w *worker, lost []*edit) {
	commands := restoreCommands(w.heard)
	if len(lost) == 0 || len(commands) != 1 || s.restoring || !s.chance(25) {
		return
	}
	s.restoring = true
	defer func(heard string) { s.restoring, w.heard = false, heard }(w.heard)
	var result outcome
	for _, command := range []string{commands[0], "FENCEPOST_OVERRIDE=1 " + commands[0]} {
		// Status 3 says that another agent holds the file.
		if s.shell(w, command, func() { result = s.plays(w, w.cwd, command) }) && result.Status != 3 {
			break
		}
	}
	s.restores++
	for _, e := range lost {
		if !e.isIn(s.files[e.path]) {
			s.fault("the command that was given did not bring an edit back", e.path, e.made+"\n"+result.Stdout+result.Stderr)
		}
	}
}

func quoted(word string) string {
	if strings.Contains(word, " ") {
		return "'" + word + "'"
	}
	return word
}
