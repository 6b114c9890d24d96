package mcpserver

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/lease/local"
)

func TestClosingStdinReleasesTheClaimsAndEndsTheServer(t *testing.T) {
	root := newProject(t)
	alice, bob := connect(t, builtServer(t, "--root", root, "--owner", "alice")), startAgent(t, root, "bob")
	bob.claim(lock("bob's"))
	token := alice.claimWith(obj{"resources": []obj{file("a"), lock("db")}})
	waiting := alice.begin("claim", obj{"resource": lock("bob's"), "waitMs": longWait})
	bob.untilWaiters("alice")

	alice.CloseStdin()
	assert.Contains(t, alice.answer(waiting).text, "shutting down")
	assert.Zero(t, alice.finish())
	rows := bob.status()
	require.Len(t, rows, 1)
	assert.Empty(t, rows[0].Waiters)
	assert.NotContains(t, bob.refused("renew", obj{"token": token}), "process", "the claim was released, and not just found dead")
	bob.claim(lock("db"))
}

func TestKillingTheServerFreesItsClaimsAtOnce(t *testing.T) {
	root := newProject(t)
	alice, bob := connect(t, builtServer(t, "--root", root)), startAgent(t, root, "bob")
	alice.claim(lock("db"))
	token := alice.claim(file("a"))
	waiting := bob.begin("claim", obj{"resource": lock("db"), "waitMs": longWait})
	bob.untilWaiters("bob")

	alice.Kill()
	assert.False(t, bob.authorized(token))
	bob.claim(file("a"))
	assert.False(t, bob.answer(waiting).isError)
}

func TestCallsSentBeforeStdinClosesAreAnswered(t *testing.T) {
	root := newProject(t)
	a := startAgent(t, root, "alice")
	token := a.claim(file("."))
	var calls []int
	for i := range 10 {
		calls = append(calls, a.begin("write", obj{"token": token, "path": fmt.Sprint(i), "content": "last words"}))
	}
	a.CloseStdin()
	for i, id := range calls {
		assert.Contains(t, a.answer(id).text, `{"written":true,"bytes":10,`)
		assert.Equal(t, "last words", contentOf(t, filepath.Join(root, fmt.Sprint(i))))
	}
	assert.Zero(t, a.finish())
}

// A brokenStdout passes on its first lines, and then does as it is told.
type brokenStdout struct {
	io.Writer
	lines int
	then  func() error
}

func (w *brokenStdout) Write(p []byte) (int, error) {
	if w.lines--; w.lines < 0 {
		return 0, w.then()
	}
	return w.Writer.Write(p)
}

// serveUntilStdoutBreaks makes a claim, then a call whose answer meets then, and
// closes stdin. It checks that the claim has ended, and returns what serve did.
func serveUntilStdoutBreaks(t *testing.T, root string, then func() error) error {
	p, err := openProject(root, "")
	require.NoError(t, err)
	stdin, calls := io.Pipe()
	answers, stdout := io.Pipe()
	served := make(chan error)
	go func() { served <- serve(context.Background(), p, "alice", stdin, &brokenStdout{stdout, 2, then}) }()

	lines := bufio.NewReader(answers)
	send := func(id int, method string, params obj) {
		_, err := fmt.Fprintln(calls, encode(t, obj{"jsonrpc": "2.0", "id": id, "method": method, "params": params}))
		require.NoError(t, err)
	}
	send(1, "initialize", greeting("2025-11-25"))
	_, _ = lines.ReadString('\n')
	send(2, "tools/call", obj{"name": "claim", "arguments": obj{"resource": lock("db")}})
	granted, _ := lines.ReadString('\n')
	require.True(t, strings.Contains(granted, "holderId"), granted)
	send(3, "ping", obj{})
	synctest.Wait()
	require.NoError(t, calls.Close())
	result := <-served

	choice, err := local.Choose(p.where)
	require.NoError(t, err)
	store := local.Open(choice.Dir)
	defer func() { assert.NoError(t, store.Close()) }()
	leases, _, err := store.Status(t.Context())
	require.NoError(t, err)
	assert.Empty(t, leases)
	return result
}

func TestAClientThatStopsReadingCannotKeepTheClaims(t *testing.T) {
	root := newProject(t)
	synctest.Test(t, func(t *testing.T) {
		drained := make(chan error)
		defer close(drained)
		assert.NoError(t, serveUntilStdoutBreaks(t, root, func() error { return <-drained }))
	})
}

func TestAFailedStdoutEndsTheServerAndItsClaims(t *testing.T) {
	root := newProject(t)
	synctest.Test(t, func(t *testing.T) {
		full := errors.New("no space left")
		assert.ErrorIs(t, serveUntilStdoutBreaks(t, root, func() error { return full }), full)
	})
}
