//go:build unix

package hook_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

// The storm's oracle knows nothing of how versions are stored or losses found. It keeps its own
// copies of the files, asks git what is committed, and hears only the hooks, log, show and restore.

type oracle struct {
	// files is what both worktrees hold now, by absolute path.
	files map[string]string
	// stashes has the files of each stash.
	stashes map[string][]fileVersion
	// owed lists the contents that must come back. The first checked of them have.
	owed    []debt
	checked int
	isOwed  map[fileVersion]bool
	// hasVersions has the paths in owed.
	hasVersions map[string]bool
	// open lists the agents' edits that are neither committed nor given up.
	open []*edit

	doing     string
	history   map[string][]string
	faults    map[string][]string
	restoring bool

	authorsTold, destroyersTold, restores int
}

func newOracle() oracle {
	return oracle{stashes: map[string][]fileVersion{}, isOwed: map[fileVersion]bool{}, hasVersions: map[string]bool{},
		history: map[string][]string{}, faults: map[string][]string{}}
}

type fileVersion struct{ path, content string }

type debt struct {
	fileVersion
	why, scene, when string
}

// An edit is known by its words, which occur nowhere else and which no formatter changes.
type edit struct {
	author     *worker
	path, made string
	words      []string
	readers    []*worker
	// intact is whether it has been in its file ever since its author's last call.
	intact bool
	// told is whether its author has heard that it left the file.
	told bool
	// destroyer is an agent that has yet to hear what it did. scene is where it last left its file.
	destroyer *worker
	scene     string
}

var uniqueWord = regexp.MustCompile(`w[0-9a-f]{10}`)

func (e *edit) isIn(content string) bool {
	return slices.ContainsFunc(e.words, func(word string) bool { return strings.Contains(content, word) })
}

// survives allows for an edit that was moved, copied or stashed.
func (s *storm) survives(e *edit) bool {
	for _, content := range s.files {
		if e.isIn(content) {
			return true
		}
	}
	for _, stash := range s.stashes {
		if slices.ContainsFunc(stash, func(v fileVersion) bool { return e.isIn(v.content) }) {
			return true
		}
	}
	return false
}

func (s *storm) snapshot() map[string]string {
	files := map[string]string{}
	for _, tree := range []string{s.dir, s.side} {
		require.NoError(s, filepath.WalkDir(tree, func(path string, entry fs.DirEntry, err error) error {
			switch {
			case path == tree && os.IsNotExist(err):
				return nil
			case err == nil && entry.IsDir() && entry.Name() == ".git":
				return filepath.SkipDir
			case err != nil || entry.IsDir() || entry.Name() == ".git":
				return err
			}
			data, err := os.ReadFile(path)
			files[path] = string(data)
			return err
		}))
	}
	return files
}

// output runs a program with no shell.
func (s *storm) output(dir, program string, args ...string) (string, error) {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = dir, s.env
	out, err := cmd.Output()
	return string(out), err
}

// git gives no output for what is not there, such as a worktree that has been removed.
func (s *storm) git(dir string, args ...string) string {
	out, _ := s.output(dir, "git", append([]string{"--no-optional-locks"}, args...)...)
	return out
}

func splitAtNul(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == 0 })
}

func (s *storm) uncommitted() (files []fileVersion) {
	for _, tree := range []string{s.dir, s.side} {
		for _, row := range splitAtNul(s.git(tree, "status", "--porcelain", "-z", "-uall", "--ignored", "--no-renames")) {
			path := filepath.Join(tree, row[3:])
			// A file whose change is only in the index is listed too.
			if content, ok := s.files[path]; ok && (row[:2] == " M" || content != s.git(tree, "show", "HEAD:"+row[3:])) {
				files = append(files, fileVersion{path, content})
			}
		}
	}
	return files
}

// askGit learns what a script has committed or stashed.
func (s *storm) askGit(script string) {
	if strings.Contains(script, "commit") {
		committed := s.git(s.dir, "grep", "-h", "", "HEAD") + s.git(s.side, "grep", "-h", "", "HEAD")
		s.open = slices.DeleteFunc(s.open, func(e *edit) bool { return e.isIn(committed) })
	}
	if !strings.Contains(script, "stash") {
		return
	}
	stashes := map[string][]fileVersion{}
	for line := range strings.Lines(s.git(s.dir, "stash", "list", "--format=%H %s")) {
		id, subject, _ := strings.Cut(line, " ")
		if stashes[id] = s.stashes[id]; stashes[id] != nil {
			continue
		}
		tree := s.dir
		if strings.Contains(subject, "n side:") {
			tree = s.side
		}
		for _, name := range splitAtNul(s.git(s.dir, "stash", "show", "-u", "-z", "--name-only", "--no-renames", "--diff-filter=d", id)) {
			stashes[id] = append(stashes[id], fileVersion{filepath.Join(tree, name), cmp.Or(s.git(s.dir, "show", id+":"+name), s.git(s.dir, "show", id+"^3:"+name))})
		}
	}
	s.stashes = stashes
}

// destroyedOf gives those of the files that have been replaced or removed, and those of the
// stashes' files that have been dropped unapplied. What was only moved is not destroyed.
func (s *storm) destroyedOf(files []fileVersion, stashes map[string][]fileVersion) (destroyed []fileVersion) {
	for _, id := range slices.Sorted(maps.Keys(stashes)) {
		if _, kept := s.stashes[id]; !kept {
			files = append(files, stashes[id]...)
		}
	}
	contents := slices.Collect(maps.Values(s.files))
	return slices.DeleteFunc(files, func(v fileVersion) bool { return v.content == "" || slices.Contains(contents, v.content) })
}

// observe takes in what someone has just done to the files.
func (s *storm) observe(by *worker, withEditTool bool) {
	was := s.files
	s.files = s.snapshot()
	for path, content := range s.files {
		if old, ok := was[path]; !ok || old != content {
			s.history[path] = append(s.history[path], fmt.Sprintf("%s (%d bytes)", s.doing, len(content)))
		}
	}
	for path := range was {
		if _, ok := s.files[path]; !ok {
			s.history[path] = append(s.history[path], s.doing+" (removed)")
		}
	}
	s.open = slices.DeleteFunc(s.open, func(e *edit) bool {
		if e.isIn(s.files[e.path]) {
			return false
		}
		if e.isIn(was[e.path]) {
			e.scene = s.scene
			// An agent may give up its own edit, and rewrite one that it has read.
			if by == e.author || withEditTool && slices.Contains(e.readers, by) {
				return true
			}
		}
		if e.intact && !s.survives(e) {
			e.destroyer = by
		}
		e.intact = false
		return false
	})
}

func (s *storm) wrote(w *worker, path, lines string) {
	s.open = append(s.open, &edit{author: w, path: path, made: s.doing, words: uniqueWord.FindAllString(lines, -1), intact: true})
}

func (s *storm) sawFile(w *worker, path string) {
	for _, e := range s.open {
		if e.path == path && e.isIn(s.files[path]) {
			e.readers = append(e.readers, w)
		}
	}
}

func (s *storm) owe(path, content, why string) {
	if v := (fileVersion{path, content}); !s.isOwed[v] {
		s.isOwed[v], s.hasVersions[path] = true, true
		s.owed = append(s.owed, debt{v, why, s.scene, s.doing})
	}
}

// oweResults is for the end of an agent's command.
func (s *storm) oweResults(was map[string]string, named []string) {
	for _, path := range slices.Sorted(maps.Keys(s.files)) {
		if old, ok := was[path]; (!ok || old != s.files[path]) && (s.hasVersions[path] || slices.Contains(named, path)) {
			s.owe(path, s.files[path], "the content after a command")
		}
	}
}

// beginCall gives the agent's edits of whose loss it must hear in this call.
func (s *storm) beginCall(w *worker) (due []*edit) {
	w.heard = ""
	for _, e := range s.open {
		if e.author == w && !e.told && !s.survives(e) {
			due = append(due, e)
		}
	}
	return due
}

// endCall checks what an agent has heard. A call's two hooks count as one, because some agents
// pass on no note before a tool has run.
func (s *storm) endCall(w *worker, due []*edit) {
	var offered []string
	for _, command := range restoreCommands(w.heard) {
		offered = append(offered, shellPaths(w.cwd, command)...)
	}
	var lost []*edit
	for _, e := range s.open {
		named := slices.ContainsFunc(offered, func(path string) bool { return strings.HasPrefix(e.path+"/", path+"/") })
		here := e.isIn(s.files[e.path])
		expect := func(who string, count *int) {
			if named {
				*count++
				lost = append(lost, e)
			} else {
				s.faultIn(e.scene, who+" was not told", e.path, fmt.Sprintf("the edit of %s\nheard: %q", e.made, w.heard))
			}
		}
		if e.destroyer == w {
			if e.destroyer = nil; !here {
				expect("the destroyer", &s.destroyersTold)
			}
		}
		if e.author == w {
			isDue := slices.Contains(due, e) && !here
			if isDue {
				expect("the author", &s.authorsTold)
			}
			e.intact, e.told = here, !here && (e.told || named || isDue)
		}
	}
	s.sometimesRestores(w, lost)
}

var (
	restoreCommand = regexp.MustCompile("`(fencepost restore [^`]+)`")
	shellWord      = regexp.MustCompile(`'[^']*'|[^\s']+`)
)

func restoreCommands(heard string) (commands []string) {
	for _, match := range restoreCommand.FindAllStringSubmatch(heard, -1) {
		commands = append(commands, match[1])
	}
	return slices.Compact(commands)
}

// shellPaths takes each word of a command for a path.
func shellPaths(dir, command string) (paths []string) {
	previous := ""
	for _, word := range shellWord.FindAllString(command, -1) {
		path := strings.Trim(word, "'")
		if !filepath.IsAbs(path) {
			path = filepath.Join(dir, path)
		}
		if previous == "cd" || previous == "-C" {
			dir = path
		} else {
			paths = append(paths, path)
		}
		previous = word
	}
	return paths
}

type logRow struct {
	ID, Path string
	Bytes    int
	Lost     bool
}

func (s *storm) log() (rows []logRow) {
	require.NoError(s, json.Unmarshal([]byte(s.must("fencepost log --json")), &rows))
	return rows
}

func (s *storm) lostVersions() (lost []logRow) {
	return slices.DeleteFunc(s.log(), func(row logRow) bool { return !row.Lost })
}

// checkVersions checks the contents that have become owed since it last did, or all of them.
func (s *storm) checkVersions(all bool) {
	if all {
		s.checked = 0
	}
	rows, shown := s.log(), map[string]string{}
	for _, d := range s.owed[s.checked:] {
		if !slices.ContainsFunc(rows, func(row logRow) bool {
			if row.Path != d.path || row.Bytes != len(d.content) {
				return false
			}
			if _, ok := shown[row.ID]; !ok {
				var err error
				shown[row.ID], err = s.output(s.dir, testhelpers.Binary(s, "cmd/fencepost"), "show", row.ID)
				require.NoError(s, err, "show %s", row.ID)
			}
			return shown[row.ID] == d.content
		}) {
			title := d.why + " does not come back, in: " + d.scene
			if fault := d.when + "\n" + d.path; !slices.Contains(s.faults[title], fault) {
				s.faults[title] = append(s.faults[title], fault)
			}
		}
	}
	s.checked = len(s.owed)
}

func (s *storm) fault(what, path, detail string) { s.faultIn(s.scene, what, path, detail) }

// faultIn notes a fault with the last changes of its file, and lets the storm go on.
func (s *storm) faultIn(scene, what, path, detail string) {
	title, changes := what+", in: "+scene, s.history[path]
	s.faults[title] = append(s.faults[title], fmt.Sprintf("%s\n%s\n%s:\n  %s\n%s", s.doing, detail, path,
		strings.Join(changes[max(0, len(changes)-6):], "\n  "), s.sh("fencepost log "+quoted(path)+" | head -7").Stdout))
}

func (s *storm) reportFaults() {
	for _, title := range slices.Sorted(maps.Keys(s.faults)) {
		s.Errorf("%s (%d times), first at\n%s", title, len(s.faults[title]), s.faults[title][0])
	}
}
