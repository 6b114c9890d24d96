package e2e

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

// The transcripts in the docs are the golden examples of the command's output.

var transcript = regexp.MustCompile("(?s)```console\n(.*?)```")

// variable lists what differs from one run to the next.
var variable = []struct {
	pattern *regexp.Regexp
	stand   string
}{
	{regexp.MustCompile(`pid \d+ \(.*\) can`), "PROCESSES can"},
	{regexp.MustCompile(`\[\{"pid":\d+,"command":"[^"]*"\}(,\{"pid":\d+,"command":"[^"]*"\})*\]`), "[PROCESSES]"},
	{regexp.MustCompile(`"(at|holderId|nonce|dev|ino|version|startedAt|endedAt|host|go|platform)":"[^"]+"`), `"$1":"TEXT"`},
	{regexp.MustCompile(`\d{4}-\d\d-\d\dT\S+ +[\d.hms]+s `), "STARTED TOOK "},
	{regexp.MustCompile(`\d{4}-\d\d-\d\d \d\d:\d\d:\d\d`), "DATE"},
	{regexp.MustCompile(`\b[0-9a-f]{32}\b`), "NONCE"},
	{regexp.MustCompile(`\b\d{16}\b`), "TOKEN"},
	{regexp.MustCompile(`"(expiresAtMs|remainingMs)":\d+`), `"$1":NUMBER`},
	{regexp.MustCompile(`"commit":"[^"]*",`), ""}, // only a build in a checkout has it
	{regexp.MustCompile(`,"usage":\{"cpuMs":\d+,"peakBytes":\d+\}`), ""},
	{regexp.MustCompile(`fencepost/\d+`), "fencepost/PID"},
	{regexp.MustCompile(`\b\d+m[\d.]+s\b`), "TIME"},
	{regexp.MustCompile(` +`), " "},
}

func steady(text string) string {
	for _, v := range variable {
		text = v.pattern.ReplaceAllString(text, v.stand)
	}
	return strings.TrimSpace(text)
}

// In the docs' project, a build that runs in the background goes on until
// somebody waits for it.
const (
	docsMakefile = "all: ; @touch started; while [ -e busy ]; do sleep 0.01; done; echo built\n"
	docsPrelude  = `exec 2>&1; show() { local status=$?; printf '%s\n' "$1"; return $status; }` + "\n"
)

func playable(text string) string {
	script := docsPrelude
	for line := range strings.Lines(text) {
		command, ok := strings.CutPrefix(strings.TrimSuffix(line, "\n"), "$ ")
		if !ok {
			continue
		}
		script += fmt.Sprintf("show '$ %s'\n", strings.ReplaceAll(command, "'", `'\''`))
		code, _, _ := strings.Cut(command, "#")
		switch code = strings.TrimSpace(code); {
		case strings.HasSuffix(code, " &"):
			script += "rm -f started; touch busy\n" + command + "\ndisown; until [ -e started ]; do sleep 0.01; done\n"
		case strings.HasPrefix(code, "kill -9 $!"):
			script += command + "\nwhile kill -0 $! 2>/dev/null; do sleep 0.01; done\n"
		case strings.Contains(code, "--wait"):
			script += "rm -f busy\n" + command + "\n"
		case strings.Contains(code, "--kill"):
			script += command + "\nrm -f busy\n"
		default:
			script += command + "\n"
		}
	}
	return script
}

func TestTranscriptsInTheDocsAreTrue(t *testing.T) {
	t.Parallel()
	for _, name := range manualPages(t) {
		var want string
		for _, block := range transcript.FindAllStringSubmatch(readDoc(t, name), -1) {
			want += block[1]
		}
		if want == "" {
			continue
		}
		t.Run(name, func(t *testing.T) {
			b := newBox(t).with("FENCEPOST_STORE=", "FENCEPOST_OWNER=agent-1", "LC_ALL=C")
			testhelpers.Need(t, "make")
			testhelpers.Need(t, "git")
			b.write("Makefile", docsMakefile)
			switch name {
			case "docs/cli.md": // only this page shows the notice of a new store
			case "docs/agents.md":
				testhelpers.Binary(t, "cmd/fencepost-server")
				b = b.with("HOME="+testhelpers.TempDir(t), "GIT_CONFIG_NOSYSTEM=1")
				b.script("git init -q").ok()
			case "docs/hosts.md":
				server := testhelpers.StartEtcd(t, newestEtcd(t), "http")
				b.write("bin/date", "#!/bin/sh\necho 2026-03-02\n") // so that midnight cannot pass
				b = b.with("FENCEPOST_STORE="+server.URL("trial"), "XDG_STATE_HOME="+testhelpers.TempDir(t))
			default:
				b.in(".fencepost")
			}
			got := b.script("PATH=$PWD/bin:$PATH\n" + playable(want)).stdout
			require.Equal(t, steady(want), steady(strings.ReplaceAll(got, b.dir, "/srv/app")))
		})
	}
}

// The backup that docs/jobs.md sets up is run as typed, with a pg_dump that fails the first time.
func TestTheNightlyBackupIsRetriedPublishedAndMadeOnce(t *testing.T) {
	b := newBox(t)
	_, recipe, _ := strings.Cut(readDoc(t, "docs/jobs.md"), "## Make a nightly backup\n\n```sh\n")
	recipe, _, _ = strings.Cut(recipe, "```")
	b.write("bin/date", "#!/bin/sh\necho 2026-03-02\n")
	b.write("bin/pg_dump", "#!/bin/sh\necho $FENCEPOST_EPOCH | tee -a tries; [ $FENCEPOST_EPOCH != 1 ]\n")
	for range 2 {
		b.script("PATH=$PWD/bin:$PATH; " + strings.NewReplacer("/backups/", "./", "--backoff 1m", "--backoff 0s").Replace(recipe)).exits(0)
	}
	require.Equal(t, "1\n2\n", b.read("tries"))
	require.Equal(t, "2\n", b.read("db.sql"))
}

// The first block of Go in docs/library.md is a program, which is run. Each other one is the body
// of a function, which is compiled with it.
func TestTheGoInTheDocsBuildsAndRuns(t *testing.T) {
	testhelpers.Slow(t, "building the manual's programs")
	b := newBox(t)
	testhelpers.Need(t, "make")
	blocks := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(readDoc(t, "docs/library.md"), -1)
	require.Greater(t, len(blocks), 1)
	const imports = `import ("errors"; "io/fs"; "strings"; "github.com/fencepost/fencepost/lease")`
	source := strings.Replace(blocks[0][1], "package main\n", "package main\n"+imports+"\n", 1)
	for _, block := range blocks[1:] {
		source += "func _(ctx context.Context, store *attempt.Store) error {{\n" + block[1] + "}}\n"
	}
	b.write("main.go", source)
	out, err := exec.Command(testhelpers.Need(t, "go"), "build", "-o", b.path("controller"), b.path("main.go")).CombinedOutput()
	require.NoError(t, err, "%s", out)

	b.write("Makefile", docsMakefile)
	require.Equal(t, "built\nepoch 1 finished", b.script("./controller").ok())
}

func TestFirstCommandOfTheREADMERunsAnAttempt(t *testing.T) {
	b := newBox(t)
	_, block, _ := strings.Cut(readDoc(t, "README.md"), "```sh\n")
	line, _, _ := strings.Cut(block, "\n")
	testhelpers.Need(t, "go")
	if !testhelpers.Full() { // The job would link every program of the module.
		line = strings.Replace(line, "go build ./...", "go build ./lease", 1)
	}
	// These are the settings of testhelpers.Binary, so the go command has little left to do.
	cmd := b.with("CGO_ENABLED=0", "GOFLAGS="+os.Getenv("GOFLAGS")+" -buildvcs=false -ldflags=-s").command("sh", "-c", line)
	cmd.Dir = filepath.Join("..", "..", "..")
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	b.list("build")[0].requireSettled(t, "finished", "tree")
}

func TestCLIDocShowsEveryVerbAndListsItsFlags(t *testing.T) {
	b := newBox(t)
	doc := readDoc(t, "docs/cli.md")
	section := func(command string) string {
		_, rest, found := strings.Cut(doc, "\n## "+command+"\n")
		require.True(t, found, "docs/cli.md has no heading for %s", command)
		text, _, _ := strings.Cut(rest, "\n## ")
		return text
	}
	requireListed := func(command, help string) {
		for _, flag := range regexp.MustCompile(`(?m)^  (?:-\w, |    )(--[a-z0-9-]+)`).FindAllStringSubmatch(help, -1) {
			if flag[1] != "--help" {
				require.Regexp(t, "(?m)^- `(-\\w, )?"+flag[1]+"[ `]", section(command), "%s lacks %s", command, flag[1])
			}
		}
	}
	for _, verb := range allVerbs {
		command := "fencepost " + verb
		require.Contains(t, transcript.FindString(section(command)), command)
		_, flags, _ := strings.Cut(b.run(verb+" --help").ok(), "\nFlags:")
		own, global, found := strings.Cut(flags, "\nGlobal Flags:")
		require.True(t, found)
		requireListed(command, own)
		requireListed("fencepost", global)
	}
}

// Each row of a table of messages quotes the fixed words of real ones, with … for what varies.
func TestTheMessagesInTroubleshootingAreInTheCommand(t *testing.T) {
	t.Parallel()
	program, err := os.ReadFile(testhelpers.Binary(t, "cmd/fencepost-etcd"))
	require.NoError(t, err)
	tables := regexp.MustCompile(`\| Message \|.*\n(?:\|.*\n)+`).FindAllString(readDoc(t, "docs/troubleshooting.md"), -1)
	require.NotEmpty(t, tables)
	for row := range strings.Lines(strings.Join(tables, "")) {
		for _, quoted := range regexp.MustCompile("`(.*?)`").FindAllStringSubmatch(strings.Split(row, "|")[1], -1) {
			for words := range strings.SplitSeq(quoted[1], " … ") {
				assert.True(t, bytes.Contains(program, []byte(words)), "no message says %q", words)
			}
		}
	}
}

func TestDemoPlaysTheStory(t *testing.T) {
	b := newBox(t)
	testhelpers.Need(t, "make")
	demo, err := filepath.Abs(filepath.Join("..", "..", "..", "scripts", "demo.sh"))
	require.NoError(t, err)
	out := b.finish(testhelpers.StartCmd(t, b.command(testhelpers.Need(t, "bash"), demo))).exits(0).stdout
	require.Regexp(t, `(?s)epoch 1: building.*is held.*exit status 3.*epoch 1: done.*epoch 2: building.*epoch 2: done`, out)
}
