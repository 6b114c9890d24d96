package setup

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/fencepost/fencepost/internal/lease/staged"
	"github.com/fencepost/fencepost/internal/sys/realpath"
)

const (
	shebang = "#!/bin/sh\n"
	// shebangForWindows is for pre-commit, which reads the line itself there, and finds no /bin/sh.
	shebangForWindows = "#!/usr/bin/env sh\n"
	// asideSuffix ends the name of the directory to which a hook is moved to make room.
	asideSuffix = ".before-fencepost"
)

// A script is a file in which the lines for one of git's hooks can go. The block has the hook's name.
type script struct {
	block
	path string
	// isRead is set if a manager of hooks gives it to sh, whatever its mode and its first line.
	// Such a file is meant for other tools' lines, even if git tracks it.
	isRead bool
}

// aside returns the path to which a hook is moved if lines cannot be added to it. It keeps its
// name and its depth, so that it can still tell which hook it is, and a relative link still holds.
func (s script) aside() string { return filepath.Join(filepath.Dir(s.path)+asideSuffix, s.name) }

// runAside ends the script that takes such a hook's place. It first links the hook's
// neighbours into that directory, where the hook will look for them.
func (s script) runAside() string {
	return `fp_aside=${0%/*}/../` + shellWord(filepath.Base(filepath.Dir(s.aside()))) + `
[ -x "$fp_aside/` + s.name + `" ] || exit 0
for fp_file in "${0%/*}"/* "${0%/*}"/.[!.]*; do
	case $fp_file in *.sample) continue ;; esac
	[ ! -e "$fp_file" ] || [ -e "$fp_aside/${fp_file##*/}" ] || ln -s ../` + shellWord(filepath.Base(filepath.Dir(s.path))) + `/"${fp_file##*/}" "$fp_aside" 2>/dev/null
done
exec "$fp_aside/` + s.name + `" "$@"
`
}

// replaced says whether rest, the script without its block, is all init's own. If so, from is where a
// hook was moved to make room for it, or "".
func (s script) replaced(rest string) (from string, ours bool) {
	renamed := `"${0%/*}/` + s.name + asideSuffix + `"`
	switch rest = strings.Replace(rest, shebangForWindows, shebang, 1); rest {
	case shebang + s.runAside():
		from = s.aside()
	case shebang + "[ ! -x " + renamed + " ] || exec " + renamed + ` "$@"` + "\n": // as an earlier release did it
		from = filepath.Join(filepath.Dir(s.path), s.name+asideSuffix)
	}
	return from, !isLink(s.path) && (rest == shebang || from != "")
}

var (
	endsScript = lazyRegexp(`(?m)^(exit|exec +[^\s\d<>])`)
	// runsItself matches a script that has another language's interpreter read it again.
	runsItself = lazyRegexp(`(?m)\bexec\b.*[ "]\$0"?( |$)`)
)

// undo also deletes a script that has nothing else in it.
func (s script) undo(text string) (string, error) {
	rest, err := s.cut(text)
	if _, ours := s.replaced(rest); ours && rest != text {
		return "", nil
	}
	return rest, err
}

// edit puts the lines first, since the rest may end in exit or exec. If the user has put others
// before them, they stay where they are as long as they can be reached.
func (s script) edit(g goal, text string) (string, error) {
	if g.mode == removed {
		return s.undo(text)
	}
	if start, _, _ := s.find(text); endsScript().MatchString(text[:start]) {
		text, _ = s.cut(text) // find has found it whole
	}
	return s.put(text, len(shebangOf(text)), "\n")
}

func (j *job) addTo(s script) error {
	if !j.contains(filepath.Dir(s.path)) {
		return errShared
	}
	text, _, err := readFile(s.path)
	if err != nil {
		return err
	}
	rest, err := s.cut(text)
	if err != nil {
		return err
	}
	target, err := realpath.Of(s.path)
	if err != nil {
		return err
	}
	runs := s.isRead || isExecutable(s.path)
	_, ours := s.replaced(rest)
	switch hasLines := rest != text; {
	case !exists(s.path):
		return j.writeScript(s, Created, "")
	case hasLines && runs && j.contains(target), s.isRead && !isLink(s.path):
		return j.rewrite(Git, s.path, s.edit)
	case hasLines && ours:
		return j.writeScript(s, Updated, rest[len(shebangOf(rest)):])
	case j.isTracked(s.path):
		return errTracked
	case runs && !isLink(s.path) && isShellScript(text) && !staged.IsReadOnly(s.path):
		return j.rewrite(Git, s.path, s.edit)
	}
	if err := j.rename(s.path, s.aside()); err != nil {
		return err
	}
	if err := j.writeScript(s, Created, s.runAside()); err != nil {
		return errors.Join(err, os.Rename(s.aside(), s.path))
	}
	return nil
}

func (j *job) writeScript(s script, action Action, rest string) error {
	first := shebang
	if runtime.GOOS == "windows" {
		first = shebangForWindows
	}
	if !j.dryRun {
		if err := staged.Replace(s.path, first+s.text("\n")+rest); err != nil {
			return err
		}
		if err := os.Chmod(s.path, 0o755); err != nil {
			return err
		}
	}
	j.record(Change{Agent: Git, Action: action, Path: s.path})
	return nil
}

func (j *job) removeFrom(s script) error {
	text := textOf(s.path)
	rest, err := s.cut(text)
	if target, _ := realpath.Of(s.path); rest == text || !j.contains(target) {
		return nil
	}
	if err != nil {
		return err
	}
	from, ours := s.replaced(rest)
	err = j.rewriteTo(goal{mode: removed}, Git, s.path, s.edit)
	if err != nil || !ours || !exists(from) {
		return err
	}
	if j.dryRun {
		j.record(Change{Git, Renamed, from, s.path})
		return nil
	}
	if err := j.rename(from, s.path); err != nil || from != s.aside() {
		return err
	}
	links, _ := os.ReadDir(filepath.Dir(from))
	for _, link := range links {
		path := filepath.Join(filepath.Dir(from), link.Name())
		if to, _ := os.Readlink(path); to == filepath.Join("..", filepath.Base(filepath.Dir(s.path)), link.Name()) {
			_ = os.Remove(path)
		}
	}
	_ = os.Remove(filepath.Dir(from)) // unless the hook has written there
	return nil
}

func (j *job) rename(from, to string) error {
	if exists(to) {
		return fmt.Errorf("it would have to be renamed to %s, which exists", to)
	}
	if !j.dryRun {
		if err := cmp.Or(os.MkdirAll(filepath.Dir(to), 0o777), os.Rename(from, to)); err != nil {
			return err
		}
	}
	j.record(Change{Git, Renamed, from, to})
	return nil
}

// shebangOf returns a script's first line, if that names its interpreter.
func shebangOf(text string) string {
	if !strings.HasPrefix(text, "#!") {
		return ""
	}
	return strings.SplitAfterN(text, "\n", 2)[0]
}

// isShellScript reports whether only a shell reads a hook. Like git, it takes text that names no
// interpreter for a shell's.
func isShellScript(text string) bool {
	if strings.Contains(text, "\x00") || strings.HasPrefix(text, byteOrderMark) || runsItself().MatchString(text) {
		return false
	}
	return shebangOf(text) == "" || slices.ContainsFunc(strings.Fields(shebangOf(text)[2:]), func(word string) bool {
		return slices.Contains([]string{"sh", "bash", "dash", "ksh", "zsh"}, filepath.Base(word))
	})
}

// isExecutable reports whether git would run the hook at path.
func isExecutable(path string) bool {
	info, err := os.Stat(path)
	return err == nil && (runtime.GOOS == "windows" || info.Mode()&0o100 != 0)
}
