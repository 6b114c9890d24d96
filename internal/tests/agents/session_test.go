//go:build agents && linux

package agents

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

// patience is long, because an agent takes many seconds of CPU just to start.
const patience = 5 * time.Minute

// A session is one run of an agent, whose model the test plays step by step.
type session struct {
	t       *testing.T
	agent   agent
	project *project
	home    string
	child   *testhelpers.Child
	// requests has the strings of each request in which the agent asks what to do next.
	requests chan []string
	answers  chan *call
	// known counts the strings of the request before.
	known map[string]int
	calls atomic.Int64
}

// start runs the agent in the project, and returns when it asks for its first step.
func (p *project) start(a agent) *session {
	t := p.t
	s := &session{t: t, agent: a, project: p, home: p.newDir(), requests: make(chan []string), answers: make(chan *call)}
	socket := filepath.Join(testhelpers.TempDir(t), "model")
	listener, err := net.Listen("unix", socket)
	require.NoError(t, err)
	server := &http.Server{Handler: s}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })

	args, env := a.prepare(s)
	cmd := isolated(socket, append([]string{install(t, a)}, args...))
	cmd.Dir, cmd.Env = p.dir, slices.Concat(p.env(s.home), env, []string{"TMPDIR=" + testhelpers.TempDir(t)})
	s.child = testhelpers.StartCmd(t, cmd)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("%s printed:\n%s", a.name, s.child.Stderr())
		}
		if !s.child.Exited() {
			s.kill()
		}
	})
	s.await()
	return s
}

func (s *session) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var body obj
	if json.NewDecoder(r.Body).Decode(&body) != nil || !strings.HasSuffix(r.URL.Path, s.agent.endpoint) {
		http.NotFound(w, r)
		return
	}
	var answer *call
	// A request without tools is for something else, such as the conversation's title.
	if tools, _ := body["tools"].([]any); len(tools) > 0 {
		select {
		case s.requests <- stringsIn(body):
		case <-r.Context().Done():
			return
		}
		select {
		case answer = <-s.answers:
		case <-r.Context().Done():
			return
		}
	}
	w.Header().Set("Content-Type", "text/event-stream")
	s.agent.protocol(w, fmt.Sprintf("call_%d", s.calls.Add(1)), answer)
}

func stringsIn(value any) (found []string) {
	switch v := value.(type) {
	case string:
		return []string{v}
	case []any:
		for _, element := range v {
			found = append(found, stringsIn(element)...)
		}
	case obj:
		for _, member := range v {
			found = append(found, stringsIn(member)...)
		}
	}
	return found
}

// await returns what is new in the agent's next request.
func (s *session) await() string {
	s.t.Helper()
	giveUp, look := time.After(patience), time.Tick(100*time.Millisecond)
	for {
		select {
		case request := <-s.requests:
			var news []string
			counts := map[string]int{}
			for _, text := range request {
				counts[text]++
				if counts[text] > s.known[text] {
					news = append(news, text)
				}
			}
			s.known = counts
			return strings.Join(news, "\n")
		case <-look:
			require.False(s.t, s.child.Exited(), "%s has ended early", s.agent.name)
		case <-giveUp:
			s.t.Fatalf("%s asks its model nothing", s.agent.name)
		}
	}
}

func (s *session) answer(c *call) {
	s.t.Helper()
	select {
	case s.answers <- c:
	case <-time.After(testhelpers.Patience):
		s.t.Fatalf("%s no longer waits for its model", s.agent.name)
	}
}

// do has the agent make a call, and returns what the model is then told.
func (s *session) do(c call) string {
	s.t.Helper()
	s.answer(&c)
	return s.await()
}

func (s *session) read(name string) string {
	s.t.Helper()
	return s.do(s.agent.read(s.project.path(name)))
}

// edit reads a file, as some agents must, and then replaces one line of it.
func (s *session) edit(name, line, replacement string) string {
	s.t.Helper()
	s.read(name)
	return s.do(s.agent.edit(s.project.path(name), line, replacement))
}

func (s *session) shell(command string) string {
	s.t.Helper()
	return s.do(s.agent.shell(command))
}

// stop ends the turn, and returns the words with which a hook sends the model back.
func (s *session) stop() string {
	s.t.Helper()
	s.answer(nil)
	return s.await()
}

// finish ends the turn, and waits until the agent has gone.
func (s *session) finish() {
	s.t.Helper()
	s.answer(nil)
	require.Zero(s.t, s.child.Wait())
}

// kill gives the agent no chance to run a hook.
func (s *session) kill() {
	require.NoError(s.t, syscall.Kill(-s.child.Pid(), syscall.SIGKILL))
	s.child.Wait()
}
