//go:build unix

package hook_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/lease"
	"github.com/fencepost/fencepost/testhelpers"
)

func TestMain(m *testing.M) { testhelpers.Main(m, map[string]testhelpers.Role{"agent": playAgent}) }

// cleanEnvironment allows for tests that are run by an agent, or from one of git's hooks.
func cleanEnvironment() []string {
	return slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return slices.ContainsFunc([]string{"GIT_", "CLAUDE_", "CODEX_", "COPILOT_", "OPENCODE_", "FENCEPOST_"}, func(prefix string) bool {
			return strings.HasPrefix(variable, prefix)
		})
	})
}

// An order is a command line for a shell, and an outcome what came of it.
type order struct {
	Script, Stdin string
	// Background orders have no outcome.
	Background bool
}

type outcome struct {
	Stdout, Stderr string
	Status         int
}

// playAgent runs each order in a shell that stays between the two, as some agents' do.
func playAgent([]string) error {
	for {
		var o order
		if err := json.Unmarshal([]byte(testhelpers.Hear()), &o); err != nil {
			return err
		}
		if o.Background {
			go func() { _, _ = run(o, "", nil) }()
			continue
		}
		result, err := run(o, "", nil)
		if err != nil {
			return err
		}
		testhelpers.Say(encode(result))
	}
}

func run(o order, dir string, env []string) (outcome, error) {
	var stdout, stderr bytes.Buffer
	cmd := exec.Command("sh", "-c", o.Script+"\nexit $?")
	cmd.Dir, cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = dir, env, strings.NewReader(o.Stdin), &stdout, &stderr
	err := cmd.Run()
	if _, exited := errors.AsType[*exec.ExitError](err); exited {
		err = nil
	}
	return outcome{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}, err
}

func encode(value any) string {
	data, _ := json.Marshal(value)
	return string(data)
}

// A project is a repository with a.txt, b.txt and src/c.txt.
type project struct {
	*testing.T
	dir string
	env []string
}

// newProject has only as much of a repository as finding the store needs.
func newProject(t *testing.T) *project {
	t.Parallel()
	return anotherProject(t)
}

func anotherProject(t *testing.T) *project {
	p := &project{T: t, dir: filepath.Join(testhelpers.TempDir(t), "my app")}
	p.env = append(cleanEnvironment(), "PATH="+filepath.Dir(testhelpers.Binary(t, "cmd/fencepost"))+":"+os.Getenv("PATH"),
		"GIT_CONFIG_GLOBAL=/dev/null", "GIT_CONFIG_NOSYSTEM=1", "GIT_AUTHOR_NAME=t", "GIT_AUTHOR_EMAIL=t@example.com",
		"GIT_COMMITTER_NAME=t", "GIT_COMMITTER_EMAIL=t@example.com")
	p.write(".git/HEAD", "ref: refs/heads/main\n")
	for _, name := range []string{"a.txt", "b.txt", "src/c.txt"} {
		p.write(name, "first\n")
	}
	return p
}

// newRepository is a real one, with git's hooks.
func newRepository(t *testing.T) *project {
	testhelpers.Need(t, "git")
	p := newProject(t)
	p.must("git init -q && git add . && git commit -qm first")
	p.write(".git/hooks/pre-commit", "#!/bin/sh\nexec fencepost hook git pre-commit\n")
	p.must("chmod +x .git/hooks/pre-commit")
	return p
}

func (p *project) path(name string) string { return filepath.Join(p.dir, name) }

func (p *project) write(name, content string) {
	require.NoError(p, os.MkdirAll(filepath.Dir(p.path(name)), 0o755))
	require.NoError(p, os.WriteFile(p.path(name), []byte(content), 0o644))
}

func (p *project) read(name string) string {
	data, err := os.ReadFile(p.path(name))
	require.NoError(p, err)
	return string(data)
}

// sh runs a command as a person would, under no agent.
func (p *project) sh(script string) outcome {
	result, err := run(order{Script: script}, p.dir, p.env)
	require.NoError(p, err)
	return result
}

func (p *project) must(script string) string {
	p.Helper()
	result := p.sh(script)
	require.Zero(p, result.Status, result.Stderr)
	return strings.TrimSpace(result.Stdout)
}

func (p *project) store() *lease.Store {
	store, err := lease.Open(p.path(".git/fencepost"))
	require.NoError(p, err)
	p.Cleanup(func() { _ = store.Close() })
	return store
}

func (p *project) leases() []lease.Lease {
	status, err := p.store().Status(context.Background())
	require.NoError(p, err)
	return status.Leases
}

// held lists the claimed files, relative to the project.
func (p *project) held() []string {
	var names []string
	for _, l := range p.leases() {
		for _, claim := range l.Claims {
			if claim.Kind == lease.KindFile {
				names = append(names, strings.TrimPrefix(claim.Label, p.dir+"/"))
			}
		}
	}
	return names
}

// An agent is one conversation in a process that stands in for a real agent. Change a copy's
// fields to get another conversation, or a subagent, of the same process.
type agent struct {
	*project
	process                   *testhelpers.Child
	name, id, sub, cwd, flags string
}

func (p *project) agent(name string, env ...string) agent {
	argv := testhelpers.RoleArgs("agent")
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = p.dir, append(env, p.env...)
	return agent{project: p, process: testhelpers.StartCmd(p, cmd), name: name, id: "one", cwd: p.dir, flags: "--wait 0s"}
}

func (a agent) conversation(id string) agent { a.id = id; return a }
func (a agent) subagent(id string) agent     { a.sub = id; return a }
func (a agent) holder() string               { return fmt.Sprintf("%s:%s@%d", a.name, a.id, a.process.Pid()) }
func (a agent) owner() string                { return fmt.Sprintf("%s (pid %d)", a.name, a.process.Pid()) }

func (a agent) await() (result outcome) {
	require.NoError(a, json.Unmarshal([]byte(a.process.Line()), &result))
	return result
}

// sh runs a command in the agent's shell, with no hook around it.
func (a agent) sh(script string) outcome {
	a.process.Send(encode(order{Script: script}))
	return a.await()
}

func (a agent) must(script string) string {
	a.Helper()
	result := a.sh(script)
	require.Zero(a, result.Status, result.Stderr)
	return strings.TrimSpace(result.Stdout)
}

func (a agent) order(step step, tool string, args object) order {
	event, payload := a.payload(step, tool, args)
	return order{Script: fmt.Sprintf("fencepost hook %s %s %s", a.name, event, a.flags), Stdin: encode(payload)}
}

func (a agent) hook(step step, tool string, args object) answer {
	a.Helper()
	a.process.Send(encode(a.order(step, tool, args)))
	return a.answerOf(a.await())
}

// tell sends an event that should get no answer.
func (a agent) tell(step step, extra ...object) {
	a.Helper()
	require.Zero(a, a.hook(step, "", append(extra, nil)[0]))
}

// change makes a call as an agent would: it asks, changes the file unless refused, and reports.
func (a agent) change(name string, whole bool) answer {
	a.Helper()
	tool, args := a.editCall(name, whole)
	asked := a.hook(before, tool, args)
	if asked.deny != "" {
		return asked
	}
	content, _ := os.ReadFile(filepath.Join(a.cwd, name))
	if whole {
		content = nil
	}
	require.NoError(a, os.WriteFile(filepath.Join(a.cwd, name), append(content, a.name+"\n"...), 0o644))
	told := a.hook(after, tool, args)
	told.warning = asked.warning + told.warning
	return told
}

func (a agent) edit(name string) answer    { a.Helper(); return a.change(name, false) }
func (a agent) replace(name string) answer { a.Helper(); return a.change(name, true) }

func (a agent) readState(name string) {
	a.Helper()
	tool, args := a.readCall(name)
	require.Zero(a, a.hook(after, tool, args))
}

// asks sends only the hook before a command.
func (a agent) asks(command string) answer {
	a.Helper()
	return a.hook(before, a.vocabulary().shell, object{"command": command})
}

func (a agent) command(command string) answer {
	a.Helper()
	require.Zero(a, a.asks(command))
	a.must(command)
	return a.hook(after, a.vocabulary().shell, object{"command": command})
}
