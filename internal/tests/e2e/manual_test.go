package e2e

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/cli"
)

var checkout = os.DirFS("../../..")

func readDoc(t *testing.T, name string) string {
	t.Helper()
	data, err := fs.ReadFile(checkout, name)
	require.NoError(t, err)
	return string(data)
}

func manualPages(t *testing.T) []string {
	pages, err := fs.Glob(checkout, "docs/*.md")
	require.NoError(t, err)
	require.NotEmpty(t, pages)
	return append(pages, "README.md", "CHANGELOG.md", "bench/README.md", "examples/README.md")
}

var codeBlock = regexp.MustCompile("(?s)```.*?```")

// anchors returns the names by which a link can reach a page's headings, as GitHub makes them.
func anchors(page string) (names []string) {
	dropped := regexp.MustCompile(`[^\w -]`)
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(codeBlock.ReplaceAllString(page, ""), -1) {
		names = append(names, strings.ReplaceAll(dropped.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
	}
	return names
}

func TestEveryLinkInTheManualLeadsSomewhere(t *testing.T) {
	t.Parallel()
	link := regexp.MustCompile(`\]\(([^)#:]*)(?:#([^)]*))?\)`)
	for _, page := range manualPages(t) {
		for _, m := range link.FindAllStringSubmatch(codeBlock.ReplaceAllString(readDoc(t, page), ""), -1) {
			target, anchor := page, m[2]
			if m[1] != "" {
				target = path.Join(path.Dir(page), m[1])
			}
			_, err := fs.Stat(checkout, target)
			if assert.NoError(t, err, "a link in %s", page) && anchor != "" {
				assert.Contains(t, anchors(readDoc(t, target)), anchor, "a link from %s to %s", page, target)
			}
		}
		if strings.HasPrefix(page, "docs/") {
			assert.Contains(t, readDoc(t, "README.md"), "]("+page+")", "the README lists every page")
		}
	}
}

func TestEveryPageThatTheSourceNamesExists(t *testing.T) {
	t.Parallel()
	pages, named := manualPages(t), regexp.MustCompile(`\bdocs/[a-z-]+\.md`)
	require.NoError(t, fs.WalkDir(checkout, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (entry.Name() == ".git" || entry.Name() == "node_modules"):
			return fs.SkipDir
		case slices.Contains([]string{".go", ".sh"}, path.Ext(name)) && !strings.HasSuffix(name, "_test.go"):
			for _, page := range named.FindAllString(readDoc(t, name), -1) {
				assert.True(t, slices.Contains(pages, page), "%s names %s", name, page)
			}
		}
		return nil
	}))
}

// This also covers the command lines that no test can run, such as those that need a database.
func TestEveryCommandLineInTheManualUsesItsOwnVerbsFlags(t *testing.T) {
	t.Parallel()
	root := cli.Tree()
	commandLine := regexp.MustCompile("\\bfencepost ([a-z][^`|;)\n]*)")
	for _, page := range manualPages(t) {
		for _, line := range commandLine.FindAllStringSubmatch(strings.ReplaceAll(readDoc(t, page), "\\\n", " "), -1) {
			own, _, _ := strings.Cut(regexp.MustCompile(`"[^"]*"|'[^']*'`).ReplaceAllString(line[1], "TEXT"), " -- ")
			words := strings.Fields(own)
			verb, _, _ := root.Find(words)
			verb.InitDefaultHelpFlag()
			for _, word := range words {
				if name, isFlag := strings.CutPrefix(word, "--"); isFlag && name != "" && verb != root {
					name, _, _ = strings.Cut(strings.TrimRight(name, "]"), "=")
					assert.NotNil(t, verb.Flag(name), "%s gives --%s to %s", page, name, verb.CommandPath())
				}
			}
		}
	}
}
