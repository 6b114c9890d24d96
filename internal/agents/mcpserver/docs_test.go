package mcpserver

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

// examples returns the manual's code blocks in one language.
func examples(t *testing.T, language string) (blocks []string) {
	manual := contentOf(t, filepath.Join("..", "..", "..", "docs", "agents.md"))
	for _, match := range regexp.MustCompile("(?s)```"+language+"\r?\n(.*?)\r?\n```").FindAllStringSubmatch(manual, -1) {
		blocks = append(blocks, match[1])
	}
	require.NotEmpty(t, blocks)
	return blocks
}

func TestEachJSONConfigurationWorksAsTyped(t *testing.T) {
	const usual = `{ "mcpServers": { "fencepost": { "command": "fencepost-server", "args": ["--root", "/path/to/project"] } } }`
	type servers map[string]struct {
		Command string
		Args    []string
	}
	t.Setenv("PATH", filepath.Dir(testhelpers.Binary(t, "cmd/fencepost-server")))
	require.Contains(t, examples(t, "json"), usual)
	for _, typed := range examples(t, "json") {
		root := newProject(t)
		typed = strings.NewReplacer(`"/path/to/project"`, encode(t, root), `"${workspaceFolder}"`, encode(t, root)).Replace(typed)
		for _, list := range decode[map[string]servers](t, typed) {
			cmd := command(append([]string{list["fencepost"].Command}, list["fencepost"].Args...)...)
			cmd.Dir = testhelpers.TempDir(t)
			a := connect(t, cmd)
			a.must("write", obj{"token": a.claim(file("a")), "path": "a", "content": "hello"})
			assert.Len(t, snapshot(t, cmd.Dir), 1, "the client's directory stays empty")
		}
		assert.Equal(t, "hello", contentOf(t, filepath.Join(root, "a")))
	}
}

func TestTheManualQuotesARealRefusal(t *testing.T) {
	texts := examples(t, "text")
	assert.Contains(t, contentOf(t, filepath.Join("testdata", "results.txt")), texts[len(texts)-1])
}
