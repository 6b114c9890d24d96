package mcpserver

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/testhelpers"
)

func TestCancelledClaimsLeaveNoLease(t *testing.T) {
	root := newProject(t)
	a, observer := startBuilt(t, root, "2025-11-25"), startAgent(t, root, "bob")
	random := rand.New(rand.NewPCG(1, 2))
	count := testhelpers.Size(300, 3000)
	for i := range count {
		id := a.begin("claim", obj{"resource": lock(fmt.Sprint(i))})
		// The pauses spread the cancellations from before the grant to after the answer.
		switch i % 4 {
		case 1, 2:
			time.Sleep(time.Duration(random.IntN(600)) * time.Microsecond)
		case 3:
			for a.answers[fmt.Sprint(id)].ID == nil {
				a.file(a.Line())
			}
		}
		a.Send(cancellation(id))
	}
	a.await(a.request("ping", obj{}))
	// This client ignores every answer, and stays connected.
	testhelpers.Until(t, "no lease is left", func() bool { return len(observer.status()) == 0 })
	t.Logf("%d of %d cancellations came after the answer", len(a.answers), count)
	assert.False(t, a.Exited())
}

func TestACancelledClaimInABatchIsReleasedAndNotAnswered(t *testing.T) {
	root := newProject(t)
	a, bob := startBuilt(t, root, "2025-03-26"), startAgent(t, root, "bob")
	held := bob.claim(lock("held"))
	a.sendBatch(toolCall(t, 100, "claim", obj{"resource": lock("free")}), toolCall(t, 101, "claim", obj{"resource": lock("held"), "waitMs": longWait}))
	testhelpers.Until(t, "the first claim is granted", func() bool { return len(bob.status()) == 2 })
	a.Send(cancellation(100))
	testhelpers.Until(t, "the first claim is released", func() bool { return len(bob.status()) == 1 })

	bob.must("release", obj{"token": held})
	require.Equal(t, 1, a.fileBatch())
	assert.False(t, a.answer(101).isError)
}

// A pacedClient talks to a server in its own process, on a synctest clock. Its
// pipes have no buffer, so the server's write of an answer lasts until it is read.
type pacedClient struct {
	t       *testing.T
	project *project
	stdin   io.Writer
	stdout  *bufio.Reader
}

func withPacedClient(t *testing.T, story func(*pacedClient)) {
	root := newProject(t)
	synctest.Test(t, func(t *testing.T) {
		p, err := openProject(root, "")
		require.NoError(t, err)
		stdin, calls := io.Pipe()
		answers, stdout := io.Pipe()
		served := make(chan error)
		go func() { served <- serve(context.Background(), p, "alice", stdin, stdout) }()
		defer func() {
			assert.NoError(t, calls.Close())
			assert.NoError(t, <-served)
			assert.NoError(t, answers.Close())
		}()
		c := &pacedClient{t, p, calls, bufio.NewReader(answers)}
		c.send(encode(t, obj{"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": greeting("2025-11-25")}))
		c.read()
		story(c)
	})
}

// send returns once the server has done all that it can about the line.
func (c *pacedClient) send(line string) {
	_, err := fmt.Fprintln(c.stdin, line)
	require.NoError(c.t, err)
	synctest.Wait()
}

func (c *pacedClient) read() string {
	line, err := c.stdout.ReadString('\n')
	require.NoError(c.t, err)
	synctest.Wait()
	return line
}

func (c *pacedClient) call(id int, tool string, args obj) string {
	c.send(toolCall(c.t, id, tool, args))
	return c.read()
}

func (c *pacedClient) claim(id int, name string) service.Token {
	line := c.call(id, "claim", obj{"resource": lock(name)})
	token := decode[struct {
		Result struct{ StructuredContent claimResult }
	}](c.t, line).Result.StructuredContent.Token
	require.NotZero(c.t, token, line)
	return token
}

// leasesAfter lets time pass, and counts the leases without a call to the server.
func (c *pacedClient) leasesAfter(d time.Duration) int {
	time.Sleep(d)
	synctest.Wait()
	leases, _, err := storeOf(c.t, c.project).Status(c.t.Context())
	require.NoError(c.t, err)
	return len(leases)
}

func TestACancellationThatCrossesTheAnswerEndsTheClaim(t *testing.T) {
	withPacedClient(t, func(c *pacedClient) {
		c.claim(1, "db")
		c.send(cancellation(1))
		assert.Zero(c.t, c.leasesAfter(proofTime))
	})
}

func TestAClaimCanBeMadeAgainRightAfterItsCancellation(t *testing.T) {
	withPacedClient(t, func(c *pacedClient) {
		c.claim(1, "db")
		c.send(cancellation(1))
		c.claim(2, "db")
		assert.Equal(c.t, 1, c.leasesAfter(2*crossingTime))
	})
}

func TestClaimsCancelledWhileStdoutIsFullAreReleased(t *testing.T) {
	withPacedClient(t, func(c *pacedClient) {
		c.send(toolCall(c.t, 1, "claim", obj{"resource": lock("db")}))
		require.Equal(c.t, 1, c.leasesAfter(2*crossingTime))
		c.send(cancellation(1))
		assert.Zero(c.t, c.leasesAfter(proofTime))
		c.read()
	})
}

func TestAClaimWhoseTokenArrivedOutlivesItsCancellation(t *testing.T) {
	for name, story := range map[string]func(*pacedClient, service.Token){
		"the token was used before": func(c *pacedClient, token service.Token) {
			c.call(2, "renew", obj{"token": token})
			c.send(cancellation(1))
		},
		"the token is used next": func(c *pacedClient, token service.Token) {
			c.send(cancellation(1))
			c.call(2, "assert", obj{"token": token})
		},
		"the answer is old": func(c *pacedClient, _ service.Token) {
			c.leasesAfter(crossingTime)
			c.send(cancellation(1))
		},
		"the id is another call's by now": func(c *pacedClient, _ service.Token) {
			c.call(1, "status", obj{})
			c.send(cancellation(1))
		},
	} {
		t.Run(name, func(t *testing.T) {
			withPacedClient(t, func(c *pacedClient) {
				story(c, c.claim(1, "db"))
				assert.Equal(c.t, 1, c.leasesAfter(2*crossingTime))
			})
		})
	}
}

func TestAClientThatCancelsEveryFinishedCallLosesOneClaimAtMost(t *testing.T) {
	withPacedClient(t, func(c *pacedClient) {
		lost := c.claim(1, "db")
		c.send(cancellation(1))
		require.Zero(c.t, c.leasesAfter(proofTime))
		assert.Contains(c.t, c.call(2, "assert", obj{"token": lost}), "Call claim for a new token")

		c.claim(3, "db")
		c.send(cancellation(3))
		assert.Equal(c.t, 1, c.leasesAfter(2*crossingTime))
	})
}

func TestOpencodeWhichCancelsEveryFinishedCallLosesNoClaim(t *testing.T) {
	withPacedClient(t, func(c *pacedClient) {
		params := greeting("2025-11-25")
		params["clientInfo"] = obj{"name": "opencode", "version": "1"}
		c.send(encode(t, obj{"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params}))
		c.read()
		c.claim(2, "db")
		c.send(cancellation(2))
		assert.Equal(c.t, 1, c.leasesAfter(2*crossingTime))
	})
}

func TestAGrantIsReleasedAsSoonAsItsAnswerCannotBeWritten(t *testing.T) {
	answers, stdout := io.Pipe()
	require.NoError(t, answers.Close())
	stdin, calls := io.Pipe()
	defer func() { assert.NoError(t, calls.Close()) }()
	conn := newConnection(t.Context(), stdin, stdout)
	go func() { _, _ = fmt.Fprintln(calls, toolCall(t, 1, "claim", obj{})) }()
	msg, err := conn.Read(t.Context())
	require.NoError(t, err)
	req := msg.(*jsonrpc.Request)

	released := false
	conn.calls.granted(req.Extra.(*mcp.RequestExtra), 17, func() { released = true })
	assert.ErrorIs(t, conn.Write(t.Context(), &jsonrpc.Response{ID: req.ID, Result: []byte("{}")}), io.ErrClosedPipe)
	assert.True(t, released)
}

func TestAGrantThatFollowsItsCancellationIsReleased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCalls()
		admit := func(line string) []jsonrpc.Message {
			messages, _ := c.admit(new(decoder).decode([]byte(line), len(line)))
			return messages
		}
		req := admit(toolCall(t, 1, "claim", obj{}))[0].(*jsonrpc.Request)
		admit(cancellation(1))

		released := false
		c.granted(req.Extra.(*mcp.RequestExtra), 17, func() { released = true })
		synctest.Wait()
		assert.True(t, released)
	})
}
