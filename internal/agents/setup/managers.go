package setup

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"
)

// hasHusky reports whether husky has installed its scripts in dir.
func hasHusky(dir string) bool { return filepath.Base(dir) == "_" && exists(filepath.Join(dir, "h")) }

// huskyBlock is for a new worktree, where git runs no hook until husky is installed there too, if
// ever. It gives the worktree hooks with Fencepost's lines alone, which husky will overwrite.
func huskyBlock(hooksPath string, g goal) block {
	return block{postCheckout, `fp_hooks=` + shellWord(hooksPath) + `
if [ ! -e "$fp_hooks" ] && mkdir "$fp_hooks" 2>/dev/null; then
	echo '*' >"$fp_hooks/.gitignore"
	cat >"$fp_hooks/pre-commit" <<'END'
` + shebang + guardBlock(g).text("\n") + `END
	{ echo '#!/bin/sh'; sed -n '/^# >>> fencepost post-checkout/,/^# <<< fencepost post-checkout/p' "$0"; } >"$fp_hooks/post-checkout"
	chmod +x "$fp_hooks/pre-commit" "$fp_hooks/post-checkout"
fi
`}
}

// configureHusky sees to the worktrees in which husky has not been installed.
func (j *job) configureHusky(tree, dir string) {
	hooksPath, err := filepath.Rel(tree, dir)
	if err != nil || !filepath.IsLocal(hooksPath) || filepath.Base(dir) != "_" {
		return
	}
	// A script of the user's would outlast husky's next install, but it would also have husky read
	// the user's init.sh at each checkout. Without these lines no present worktree lacks anything.
	switch s := (script{block: huskyBlock(filepath.ToSlash(hooksPath), j.goal()), path: filepath.Join(dir, postCheckout)}); {
	case j.mode == removed:
		j.skipOn(Git, s.path, j.removeFrom(s))
	case !j.inspecting && !j.isTracked(s.path):
		j.skipOn(Git, s.path, j.addTo(s))
	}
	if hasHusky(dir) {
		return
	}
	if s := huskyScript(dir, guardBlock(j.goal())); j.mode != removed && exists(s.path) && !isLink(s.path) {
		j.skipOn(Git, s.path, j.addTo(s))
	}
	ignore := filepath.Join(dir, ".gitignore")
	j.skipOn(Git, ignore, j.rewrite(Git, ignore, ignoreAll))
}

// huskyScript is the user's script, which husky's own in dir runs.
func huskyScript(dir string, b block) script {
	return script{block: b, path: filepath.Join(filepath.Dir(dir), b.name), isRead: true}
}

func ignoreAll(g goal, text string) (string, error) {
	switch {
	case g.mode != removed:
		return cmp.Or(text, "*\n"), nil
	case text == "*\n":
		return "", nil
	}
	return text, nil
}

const (
	// lefthookFile has the guard. lefthook's scripts read the file that its setting rc names, if it exists.
	lefthookFile = "pre-commit.fencepost"
	// lefthookMark is in each of those scripts.
	lefthookMark = "call_lefthook"
)

func lefthookScript(dir string, b block) script {
	return script{block: b, path: filepath.Join(dir, lefthookFile), isRead: true}
}

var (
	lefthookBlock = block{"lefthook", `rc: '"$(git rev-parse --git-path hooks)/` + lefthookFile + `"'` + "\n"}

	yamlKey = lazyRegexp(`(?m)^[\w-]+:`)
	// noRoomForRC matches what would make one more key at the end of a YAML file an error.
	noRoomForRC = lazyRegexp(`(?m)^(["']?rc["']? *:|\.\.\.|\{)`)
)

func lefthookConfigs(tree string) (paths []string) {
	for _, extension := range []string{".yml", ".yaml", ".json", ".jsonc", ".toml"} {
		for _, name := range []string{"lefthook", ".lefthook", ".config/lefthook"} {
			if path := filepath.Join(tree, name+extension); exists(path) {
				paths = append(paths, path)
			}
		}
	}
	return paths
}

// lefthookCallsGuard reports whether the user has made the guard one of lefthook's jobs, in each working tree.
func (p *Project) lefthookCallsGuard() bool {
	return !slices.ContainsFunc(p.trees, func(tree string) bool {
		return !slices.ContainsFunc(lefthookConfigs(tree), func(path string) bool { return callsGuard().MatchString(textOf(path)) })
	})
}

// lefthookConfig returns the path of a config that can take lefthookBlock, or "".
func lefthookConfig(tree string) string {
	for _, path := range lefthookConfigs(tree) {
		others, _ := lefthookBlock.cut(strings.TrimPrefix(textOf(path), byteOrderMark))
		if strings.HasPrefix(filepath.Ext(path), ".y") && yamlKey().MatchString(others) && !noRoomForRC().MatchString(others) {
			return path
		}
	}
	return ""
}

func (j *job) configureLefthook(tree, dir string) {
	usable := lefthookConfig(tree)
	for _, path := range lefthookConfigs(tree) {
		j.skipOn(Git, path, j.rewrite(Git, path, func(g goal, text string) (string, error) {
			if g.mode == removed || path != usable {
				return lefthookBlock.cut(text)
			}
			return lefthookBlock.put(text, len(text), newlineOf(text))
		}))
	}
	if s := lefthookScript(dir, guardBlock(j.goal())); usable != "" && j.mode != removed && j.contains(dir) {
		j.skipOn(Git, s.path, j.addTo(s))
	}
}
