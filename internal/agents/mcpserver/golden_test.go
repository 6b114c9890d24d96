package mcpserver

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var update = flag.Bool("update", false, "rewrite the golden files")

func golden(t *testing.T, name, got string) {
	t.Helper()
	path := filepath.Join("testdata", name)
	if *update {
		require.NoError(t, os.WriteFile(path, []byte(got), 0o644))
	}
	// A checkout on Windows may have changed the line endings.
	want := strings.ReplaceAll(contentOf(t, path), "\r\n", "\n")
	assert.Equal(t, want, got, "clients depend on this; if the change breaks none, run the test with -update")
}

func indented(t *testing.T, raw []byte) string {
	var out bytes.Buffer
	require.NoError(t, json.Indent(&out, raw, "", "  "))
	return out.String() + "\n"
}

// withoutRoot writes root as /project, however the system or JSON spells it.
func withoutRoot(text, root string) string {
	const separator = `(?:\\+|/)`
	prefix := strings.ReplaceAll(regexp.QuoteMeta(filepath.ToSlash(root)), "/", separator)
	return regexp.MustCompile(`(?i)`+prefix+`(?:`+separator+`[\w.]+)*`).ReplaceAllStringFunc(text, func(path string) string {
		return "/project" + regexp.MustCompile(separator).ReplaceAllString(path, "/")[len(root):]
	})
}

func TestToolNamesSchemasAndAnnotationsArePinned(t *testing.T) {
	a := startAgent(t, newProject(t), "alice")
	list := decode[map[string]json.RawMessage](t, string(a.await(a.request("tools/list", obj{})).Result))
	golden(t, "tools.json", indented(t, list["tools"]))
}

func TestTheInstructionsArePinnedAndStandAloneWhenClipped(t *testing.T) {
	root := newProject(t)
	got := decode[struct {
		Instructions string
		Capabilities json.RawMessage
		ServerInfo   struct{ Name, Version string }
	}](t, string(startAgent(t, root, "alice").greeting))
	golden(t, "instructions.txt", withoutRoot(got.Instructions, root)+"\n")
	assert.Regexp(t, `(?s)1\. claim .*2\. .* write.*3\. release .*Never use another agent's token\.`, got.Instructions[:512])
	assert.JSONEq(t, `{"tools":{}}`, string(got.Capabilities))
	assert.Equal(t, "fencepost", got.ServerInfo.Name)
	assert.NotEmpty(t, got.ServerInfo.Version)
}

func TestEveryResultMatchesItsExampleAndItsSchema(t *testing.T) {
	root := newProject(t)
	agents := map[string]*agent{"alice": startAgent(t, root, "alice"), "bob": startAgent(t, root, "bob")}
	alice, bob := agents["alice"], agents["bob"]
	schemas := map[string]*jsonschema.Resolved{}
	for _, tool := range decode[struct {
		Tools []struct {
			Name         string
			OutputSchema jsonschema.Schema
		}
	}](t, string(alice.await(alice.request("tools/list", obj{})).Result)).Tools {
		var err error
		schemas[tool.Name], err = tool.OutputSchema.Resolve(nil)
		require.NoError(t, err)
	}

	var log strings.Builder
	section := func(title string) { fmt.Fprintf(&log, "# %s\n\n", title) }
	show := func(who, tool string, args obj) string {
		got, kind := agents[who].call(tool, args), "error"
		if !got.isError {
			kind = "result"
			require.NoError(t, schemas[tool].Validate(decode[obj](t, got.text)), got.text)
		}
		fmt.Fprintf(&log, "%s: %s %s\n%s: %s\n\n", who, tool, encode(t, args), kind, got.text)
		return got.text
	}

	section("Claim, write, release")
	show("alice", "status", obj{})
	token := decode[claimResult](t, show("alice", "claim", obj{"resources": []obj{file("src"), lock("db")}, "why": "adding a column"})).Token
	show("alice", "assert", obj{"token": token})
	show("alice", "write", obj{"token": token, "path": "src/a.go", "content": "package a\n"})
	show("alice", "renew", obj{"token": token})
	show("bob", "status", obj{})
	show("alice", "release", obj{"token": token})
	show("alice", "release", obj{"token": token})

	section("With no token")
	show("alice", "write", obj{"path": "src/a.go", "content": ""})
	alice.claim(file("src"))
	alice.claim(lock("db"))
	show("alice", "write", obj{"path": "src/b.go", "content": "package a\n", "ifSha256": "none"})
	show("alice", "write", obj{"path": "src/b.go", "content": "package b\n", "ifSha256": "none"})
	show("alice", "renew", obj{})
	show("alice", "release", obj{})
	show("alice", "release", obj{})

	section("Shared claims, slots and holders")
	show("alice", "claim", obj{"resource": file("src"), "shared": true, "holder": "reviewer"})
	show("alice", "write", obj{"path": "src/a.go", "content": "", "holder": "reviewer"})
	token = decode[claimResult](t, show("alice", "claim", obj{"resource": lock("gpu"), "slots": 2})).Token
	show("bob", "status", obj{"holder": "reviewer"})
	show("bob", "release", obj{"token": token})
	alice.must("release", obj{"holder": "reviewer"})

	section("Held")
	token = alice.claimWith(obj{"resource": file("src"), "why": "adding a column"})
	show("bob", "claim", obj{"resource": file("src/a.go")})
	show("bob", "claim", obj{"resource": file("src/a.go"), "waitMs": 20})
	show("alice", "claim", obj{"resource": file("src/a.go")})

	section("Mistyped")
	show("alice", "write", obj{"token": token + 1000, "path": "src/a.go", "content": ""})

	section("Not covered")
	other := bob.claim(lock("db"))
	show("bob", "write", obj{"token": other, "path": "src/a.go", "content": ""})
	show("bob", "assert", obj{"token": other, "resource": lock("cache")})
	show("bob", "renew", obj{"token": other, "resource": lock("cache")})
	show("bob", "release", obj{"token": other, "resource": lock("cache")})

	section("Broken by a person")
	_, status := cli(t, root, "break", fmt.Sprint(token), "--owner", "carol", "--why", "stuck")
	require.Zero(t, status)
	show("alice", "renew", obj{"token": token})

	section("Expired")
	token = alice.expired(file("src"))
	show("alice", "write", obj{"token": token, "path": "src/a.go", "content": ""})

	section("Taken over")
	show("bob", "claim", obj{"resource": file("src"), "why": "fixing the build"})
	show("bob", "history", obj{"resource": file("src"), "limit": 2})
	show("alice", "write", obj{"token": token, "path": "src/a.go", "content": ""})
	show("alice", "assert", obj{"token": token})
	show("alice", "renew", obj{"token": token})
	show("alice", "release", obj{"token": token})

	section("Saved versions")
	bob.must("write", obj{"path": "src/b.go", "content": "package c\n", "ifSha256": fmt.Sprintf("%x", sha256.Sum256([]byte("package a\n")))})
	put(t, filepath.Join(root, "src", "b.go"), "")
	show("alice", "restore", obj{"path": "src/b.go", "version": "0"})
	show("alice", "restore", obj{"paths": []string{"../a"}})
	show("bob", "restore", obj{"path": "src/b.go"})

	section("Invalid")
	show("bob", "claim", obj{"resource": "src/a.go"})
	show("bob", "claim", obj{"resource": file("../a")})
	show("bob", "write", obj{"token": other, "path": ".git/config", "content": ""})

	section("No answer from the store")
	put(t, filepath.Join(root, ".git", "commondir"), "")
	show("bob", "assert", obj{"token": other})

	text, tokens := withoutRoot(log.String(), root), map[string]string{}
	text = regexp.MustCompile(`\b\d{16}\b`).ReplaceAllStringFunc(text, func(token string) string {
		if tokens[token] == "" {
			tokens[token] = fmt.Sprint(1800000000000001 + len(tokens))
		}
		return tokens[token]
	})
	for varies, example := range map[string]string{
		`"expiresAtMs":\d{13}`: `"expiresAtMs":1800000600000`,
		`"remainingMs":\d{6}`:  `"remainingMs":599000`,
		`"holderId":"\w+"`:     `"holderId":"5f0c2a9e41d7b386"`,
		`"id":"\w+"`:           `"id":"3f9a0c41d2e7"`,
		`for another \d+m\d+s`: `for another 9m59s`,
		`"at":"[^"]+"`:         `"at":"2027-01-15T08:00:00Z"`,
		`expired \S+ ago`:      `expired 3s ago`,
	} {
		text = regexp.MustCompile(varies).ReplaceAllString(text, example)
	}
	golden(t, "results.txt", strings.TrimSpace(text)+"\n")
}
