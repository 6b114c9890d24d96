package main

import (
	"context"
	_ "embed"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/fencepost/fencepost/lease"
)

// A hookedProject is a repository in which this process plays Claude Code.
type hookedProject struct {
	*bench
	root  string
	store *lease.Store
}

// hookedProjectWith returns one in which other agents have that many claims on files.
func (b *bench) hookedProjectWith(held int) hookedProject {
	p := hookedProject{bench: b, root: b.fresh()}
	prepare(p.root, "git", "init", "-q")
	p.change(0)
	p.store = must(lease.Open(must(lease.Find(p.root))))
	for i := range held {
		must(p.store.TryAcquire(context.Background(), lease.Request{
			Resources: []lease.Resource{lease.File(filepath.Join(p.root, "src", fmt.Sprint("other-", i, ".go")))}, TTL: time.Hour,
			Owner: "codex", Holder: fmt.Sprint("codex:", i%10), Reentrant: true, HolderPID: os.Getpid(),
		}))
	}
	p.hook("PostToolUse", "Read")
	return p
}

// change gives a.go a content of 10 kB that it has not had before, and that is as hard to compress as source code.
func (p hookedProject) change(n int) {
	check(os.WriteFile(filepath.Join(p.root, "a.go"), fmt.Appendf(nil, "%.10000s%d", strings.Repeat(source, 3), n), 0o644))
}

//go:embed command.go
var source string

// fill commits that many more files.
func (p hookedProject) fill(files int) hookedProject {
	for i := range files {
		dir := filepath.Join(p.root, "src", fmt.Sprint(i/100))
		check(os.MkdirAll(dir, 0o755))
		check(os.WriteFile(filepath.Join(dir, fmt.Sprint(i, ".go")), fmt.Append(nil, i%100), 0o644))
	}
	prepare(p.root, "git", "add", ".")
	prepare(p.root, "git", "-c", "user.name=bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0", "commit", "-qm", "files")
	prepare(p.root, "sync")
	return p
}

// saving makes a contender of a hook that finds a new content to save: that after an edit, or that before
// one, when a person has changed the file.
func (p hookedProject) saving(event string) contender {
	n := 0
	return each(func() time.Duration {
		if n++; event == "PostToolUse" {
			p.hook("PreToolUse", "Edit")
		}
		p.change(n)
		took := p.hook(event, "Edit")
		if event == "PreToolUse" {
			p.hook("PostToolUseFailure", "Edit")
		}
		if saved := must(os.ReadDir(filepath.Join(must(lease.Find(p.root)), "versions", "content"))); len(saved) < n {
			panic("the hook saved nothing")
		}
		return took
	})
}

// hook times one call for a.go. A refusal or a warning ends the run.
func (p hookedProject) hook(event, tool string) time.Duration {
	payload := filepath.Join(p.dir, "payload")
	check(os.WriteFile(payload, fmt.Appendf(nil, `{"session_id":"bench","cwd":%q,"hook_event_name":%q,"tool_name":%q,"tool_input":{"file_path":%q,"old_string":"a","new_string":"b"}}`,
		p.root, event, tool, filepath.Join(p.root, "a.go")), 0o600))
	in, out := must(os.Open(payload)), must(os.Create(filepath.Join(p.dir, "stdout")))
	defer func() { check(in.Close()); check(out.Close()) }()
	cmd := exec.Command(p.bin, "hook", "claude", event)
	cmd.Env, cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = []string{"PATH=/usr/bin:/bin", "LC_ALL=C"}, p.root, in, out, os.Stderr
	took := timed(func() { check(cmd.Run()) })
	if said := must(os.ReadFile(out.Name())); len(said) > 0 {
		panic("the hook said " + string(said))
	}
	return took
}

// claiming makes a contender of the hook that has to claim the file.
func (p hookedProject) claiming() contender {
	return each(func() time.Duration {
		took := p.hook("PreToolUse", "Edit")
		leases := must(p.store.Status(context.Background())).Leases
		last := leases[len(leases)-1]
		if last.Claims[0].Label != filepath.Join(p.root, "a.go") {
			panic("the hook claimed nothing")
		}
		check(p.store.Release(context.Background(), last.Token))
		return took
	})
}

func (b *bench) hooks(p *page) {
	log.Println("hooks")
	claimed := b.hookedProjectWith(0)
	r := b.race(1000, 1, b.process("flock", "-n", "f", "true"), b.hookedProjectWith(1).claiming(),
		each(func() time.Duration { return claimed.hook("PreToolUse", "Edit") }),
		b.hookedProjectWith(0).claiming(), b.hookedProjectWith(1000).claiming(),
		b.hookedProjectWith(0).saving("PreToolUse"), b.hookedProjectWith(0).saving("PostToolUse"),
		b.hookedProjectWith(0).fill(b.size(50000)).saving("PostToolUse"))
	p.Commands = append(p.Commands,
		byMedian("`hook` before an edit: claims the file, beside 1 claim", r[1], flockCommand, r[0], 2),
		byMedian("`hook` before a later edit of that file", r[2], flockCommand, r[0], 2),
		byMedian("`hook` before an edit, when no agent has a claim: also rotates the log", r[3], flockCommand, r[0], 2),
		byMedian("`hook` before an edit, beside 1,000 claims", r[4], "Beside 1 claim", r[1], 2),
		byMedian("`hook` before an edit: saves a 10 kB file that a person has changed", r[5], flockCommand, r[0], 3),
		byMedian("`hook` after an edit: saves the 10 kB file", r[6], flockCommand, r[0], 3),
		byMedian("`hook` after an edit, in a repository of 50,000 files", r[7], flockCommand, r[0], 3))
}
