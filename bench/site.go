package main

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/fencepost/fencepost/attempt"
)

// A site is a directory in which commands run, with their environment.
type site struct {
	*bench
	dir string
	env []string
}

// site returns a new one, with a store of its own.
func (b *bench) site() site { return b.siteAt(b.fresh()) }

func (b *bench) siteAt(dir string) site {
	// Any other locale costs flock(1) time to load.
	s := site{b, dir, []string{"PATH=" + b.bin + ":/usr/bin:/bin:" + os.Getenv("PATH"), "LC_ALL=C"}}
	return s.with("FENCEPOST_STORE=" + s.store())
}

func (s site) store() string { return filepath.Join(s.dir, "store") }

func (s site) with(env ...string) site {
	s.env = slices.Concat(s.env, env)
	return s
}

// command splits a line at its spaces, unless it is given the arguments apart.
func (s site) command(line string, args ...string) *exec.Cmd {
	if len(args) == 0 {
		words := strings.Fields(line)
		line, args = words[0], words[1:]
	}
	cmd := exec.Command(line, args...)
	cmd.Dir, cmd.Env = s.dir, s.env
	return cmd
}

func (s site) script(script string) *exec.Cmd { return s.command("sh", "-ec", script) }

// execute times a process from its start to its exit, and returns what it printed.
func (b *bench) execute(cmd *exec.Cmd) (time.Duration, string) {
	out, errs := must(os.Create(filepath.Join(b.dir, "stdout"))), must(os.Create(filepath.Join(b.dir, "stderr")))
	defer func() { check(out.Close()); check(errs.Close()) }()
	cmd.Stdout, cmd.Stderr = out, errs
	var err error
	took := timed(func() { err = cmd.Run() })
	if err != nil {
		panic(fmt.Sprintf("%v: %v\n%s", cmd, err, must(os.ReadFile(errs.Name()))))
	}
	return took, string(bytes.TrimSpace(must(os.ReadFile(out.Name()))))
}

// output runs a script, and returns what it printed.
func (s site) output(script string) string {
	_, out := s.execute(s.script(script))
	return out
}

// does makes a contender of a command line, whose output must have each of the texts.
func (s site) does(line string, texts ...string) contender {
	return each(func() time.Duration {
		took, out := s.execute(s.command(line))
		expect(out, texts...)
		return took
	})
}

func expect(out string, texts ...string) {
	for _, text := range texts {
		if !strings.Contains(out, text) {
			panic(fmt.Sprintf("%q is missing from: %.2000s", text, out))
		}
	}
}

func (s site) peer(line string) peer { return peer{"`" + line + "`", s.does(line)} }

// shell makes a contender of a script.
func (s site) shell(script string) contender {
	return each(func() time.Duration {
		took, _ := s.execute(s.script(script))
		return took
	})
}

// sinceJob makes a contender of a script that calls `sh job`. It is timed only from the end of that job.
func (s site) sinceJob(job, script string) contender {
	return each(func() time.Duration {
		check(os.WriteFile(filepath.Join(s.dir, "job"), []byte("set -e\n"+job+"\ndate +%s%N"), 0o644))
		out := s.output(script)
		ended, _, _ := strings.Cut(out, "\n")
		return time.Since(time.Unix(0, must(strconv.ParseInt(ended, 10, 64))))
	})
}

// attempts opens the site's store through the library.
func (s site) attempts() *attempt.Store {
	store := must(attempt.Open(s.store()))
	s.atEnd(func() { check(store.Close()) })
	return store
}

// background starts a process, and ends it with that signal when the group is done.
func (b *bench) background(stop syscall.Signal, cmd *exec.Cmd) {
	check(cmd.Start())
	b.atEnd(func() {
		_ = cmd.Process.Signal(stop)
		_ = cmd.Wait()
	})
}

// await repeats a shell command until it succeeds.
func (s site) await(condition string) {
	s.output("for _ in $(seq 600); do { " + condition + "; } && exit; sleep 0.1; done; exit 1")
}
