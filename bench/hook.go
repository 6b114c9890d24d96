package main

import (
	"context"
	"embed"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/fencepost/fencepost/lease"
)

// A project is a repository in which this process plays Claude Code.
type project struct {
	site
	leases  *lease.Store
	changes int
}

// projectWith returns one in which other agents have that many claims on files.
func (b *bench) projectWith(held int) *project {
	p := &project{site: b.site()}
	p.env = slices.DeleteFunc(p.env, func(v string) bool { return strings.HasPrefix(v, "FENCEPOST_STORE=") })
	p.output("git init -q; git config user.name bench; git config user.email bench@example.com; git config gc.auto 0")
	p.change("a.go")
	p.leases = must(lease.Open(p.store()))
	b.atEnd(func() { check(p.leases.Close()) })
	for i := range held {
		must(p.leases.TryAcquire(context.Background(), lease.Request{
			Resources: []lease.Resource{lease.File(filepath.Join(p.dir, "src", fmt.Sprint("other-", i, ".go")))}, TTL: time.Hour,
			Owner: "codex", Holder: fmt.Sprint("codex:", i%10), Reentrant: true, HolderPID: os.Getpid(),
		}))
	}
	p.onFile("PostToolUse", "Read", "a.go")
	return p
}

func (p *project) store() string { return filepath.Join(p.dir, ".git", "fencepost") }

//go:embed *.go
var sources embed.FS

// content returns that many bytes of source code, and then a line with the number.
func content(bytes, number int) string {
	var text []byte
	for files := must(sources.ReadDir(".")); len(text) < bytes; files = append(files[1:], files[0]) {
		text = append(text, must(sources.ReadFile(files[0].Name()))...)
	}
	return fmt.Sprintf("%s\nchange%d\n", text[:bytes], number)
}

// change gives a file a content of 10 kB that none has had before.
func (p *project) change(name string) {
	p.changes++
	check(os.WriteFile(filepath.Join(p.dir, name), []byte(content(10e3, p.changes)), 0o644))
}

// fill commits that many more files, and returns their names.
func (p *project) fill(files int) (names []string) {
	for i := range files {
		names = append(names, fmt.Sprintf("src/%d/%d.go", i/100, i))
		check(os.MkdirAll(filepath.Join(p.dir, filepath.Dir(names[i])), 0o755))
		check(os.WriteFile(filepath.Join(p.dir, names[i]), fmt.Append(nil, i%100), 0o644))
	}
	p.output("git add .; git commit -qm files; sync -f .")
	return names
}

// saving makes a contender of a hook that finds a new content to save: that after an edit, or that before
// one, when a person has changed the file.
func (p *project) saving(event string) contender {
	return each(func() time.Duration {
		if event == "PostToolUse" {
			p.onFile("PreToolUse", "Edit", "a.go")
		}
		p.change("a.go")
		before := p.saved()
		took := p.onFile(event, "Edit", "a.go")
		if p.saved() <= before {
			panic("the hook saved nothing")
		}
		if event == "PreToolUse" {
			p.onFile("PostToolUseFailure", "Edit", "a.go")
		}
		return took
	})
}

func (p *project) saved() int { return len(must(filepath.Glob(p.store() + "/versions/content/*"))) }

func (p *project) onFile(event, tool, name string) time.Duration {
	return p.hook(event, tool, fmt.Sprintf(`{"file_path":%q,"old_string":"a","new_string":"b"}`, filepath.Join(p.dir, name)))
}

// around makes a contender of the two hooks around a shell command, which is not run.
func (p *project) around(command string) contender {
	input := fmt.Sprintf(`{"command":%q}`, command)
	return each(func() time.Duration {
		return p.hook("PreToolUse", "Bash", input) + p.hook("PostToolUse", "Bash", input)
	})
}

// hook times one call. A refusal or a warning ends the run.
func (p *project) hook(event, tool, input string) time.Duration {
	payload := filepath.Join(p.bench.dir, "payload")
	check(os.WriteFile(payload, fmt.Appendf(nil, `{"session_id":"bench","cwd":%q,"hook_event_name":%q,"tool_name":%q,"tool_input":%s}`, p.dir, event, tool, input), 0o600))
	in, cmd := must(os.Open(payload)), p.command("fencepost hook claude "+event)
	defer func() { check(in.Close()) }()
	cmd.Stdin = in
	took, said := p.execute(cmd)
	if said != "" {
		panic("the hook said " + said)
	}
	return took
}

// claiming makes a contender of the hook that has to claim the file.
func (p *project) claiming() contender {
	return each(func() time.Duration {
		took := p.onFile("PreToolUse", "Edit", "a.go")
		leases := must(p.leases.Status(context.Background())).Leases
		last := leases[len(leases)-1]
		if last.Claims[0].Label != filepath.Join(p.dir, "a.go") {
			panic("the hook claimed nothing")
		}
		check(p.leases.Release(context.Background(), last.Token))
		return took
	})
}

func (b *bench) hooks() {
	if !b.has("every row", "git") {
		return
	}
	flock, claimed, besideOne := b.flock(), b.projectWith(0), b.projectWith(1).claiming()
	b.row("Before an edit: claims the file, beside 1 claim", besideOne, flock, times(2))
	b.row("Before a later edit of that file", each(func() time.Duration { return claimed.onFile("PreToolUse", "Edit", "a.go") }), flock, times(2))
	b.row("Before an edit, when no agent has a claim", b.projectWith(0).claiming(), flock, times(2))
	b.row("Before an edit, beside 1,000 claims", b.projectWith(1000).claiming(), peer{"Beside 1 claim", besideOne}, times(2))
	b.row("Before an edit: saves a 10 kB file that a person has changed", b.projectWith(0).saving("PreToolUse"), flock, times(3))
	b.row("After an edit: saves the 10 kB file", b.projectWith(0).saving("PostToolUse"), flock, times(3))
	b.row("After an edit, in a repository of 50,000 files", lazily(func() contender {
		p := b.projectWith(0)
		p.fill(b.size(50_000))
		return p.saving("PostToolUse")
	}), flock, times(3))
}

func (b *bench) versions() {
	if !b.has("every row", "git") {
		return
	}
	for _, n := range []int{50, 500} {
		p, beside := b.projectWith(0), ", with "+commas(n)+" edited files"
		names := p.fill(b.size(n))
		edit := sync.OnceFunc(func() {
			for _, name := range names {
				p.onFile("PreToolUse", "Edit", name)
				p.change(name)
				p.onFile("PostToolUse", "Edit", name)
			}
		})
		row := func(work string, ours contender, git peer) {
			b.row(work+beside, ours.after(edit), peer{git.name, git.do.after(edit)}, noTarget)
		}
		server, file, status, diff := p.mcp(), names[0], p.peer("git status --porcelain"), p.peer("git diff")
		row("`changes`", p.does("fencepost changes", file), status)
		row("`changes --diff`", p.does("fencepost changes --diff", "+change"), diff)
		row("MCP's `changes`", server.tool("changes", "{}", file), status)
		row("MCP's `changes` with `diff`", server.tool("changes", `{"diff":true}`, "+change"), diff)
		row("`log`", p.does("fencepost log", file), p.peer("git log --name-only"))
		row("`log` of one file", p.does("fencepost log "+file, file), p.peer("git log "+file))
		row("`show`", lazily(func() contender {
			return p.does("fencepost show "+p.output("fencepost log "+file+" | awk 'NR == 2 { print $1 }'"), "change")
		}), p.peer("git show HEAD:"+file))
		row("Both hooks around `make`", p.around("make"), status)

		remove := func(name string) func() { return func() { check(os.RemoveAll(filepath.Join(p.dir, name))) } }
		checkout := peer{"`git checkout` of one file", p.does("git checkout -q a.go").after(remove("a.go"))}
		row("`restore` of one file", p.does("fencepost restore "+file, "restored").after(remove(file)), checkout)
		row("MCP's `restore` of one file", server.tool("restore", `{"path":"`+file+`"}`, file).after(remove(file)), checkout)
		row("`restore` of them all", p.does("fencepost restore src", file).after(remove("src")),
			peer{"`git checkout-index` of as many", p.does("git checkout-index -a --prefix=.git/copy/").after(remove(".git/copy"))})

		// A person has changed every file, so each has to be saved.
		person := b.projectWith(0)
		person.fill(b.size(n))
		changeAll := func() {
			for _, name := range names {
				person.change(name)
			}
		}
		b.row("Both hooks around `git checkout .`, which save "+commas(n)+" files", person.around("git checkout .").after(changeAll),
			peer{"`git stash create`", person.does("git stash create").after(changeAll)}, noTarget)
	}
}
