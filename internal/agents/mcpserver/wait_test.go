package mcpserver

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAWaitingClaimBlocksNoOtherCall(t *testing.T) {
	t.Parallel()
	root := newProject(t)
	alice, bob := startAgent(t, root, "alice"), startAgent(t, root, "bob")
	held := alice.claim(lock("db"))
	waiting := bob.begin("claim", obj{"resource": lock("db"), "waitMs": longWait})
	bob.untilWaiters("bob")

	other := bob.claim(file("a"))
	bob.must("write", obj{"token": other, "path": "a", "content": "meanwhile"})
	bob.must("renew", obj{"token": other})
	assert.True(t, bob.authorized(other))
	bob.must("release", obj{"token": other})
	assert.Nil(t, bob.await(bob.request("ping", obj{})).Error)
	assert.Empty(t, bob.answers)

	alice.must("release", obj{"token": held})
	assert.True(t, bob.authorized(decode[claimResult](t, bob.answer(waiting).text).Token))
	assert.Empty(t, bob.progress, "the client asked for none")
}

func TestAWaitingClaimReportsProgress(t *testing.T) {
	t.Parallel()
	root := newProject(t)
	alice, bob := startAgent(t, root, "alice"), startAgent(t, root, "bob")
	held := alice.claimWith(obj{"resource": lock("db"), "why": "migrating"})
	waiting := bob.request("tools/call", obj{
		"name": "claim", "arguments": obj{"resource": lock("db"), "waitMs": longWait}, "_meta": obj{"progressToken": 7},
	})
	for len(bob.progress) < 2 {
		bob.file(bob.Line())
	}
	for _, report := range bob.progress {
		assert.JSONEq(t, "7", string(report.Params.ProgressToken))
		assert.EqualValues(t, longWait, report.Params.Total)
		assert.Contains(t, report.Params.Message, `held by "alice" ("migrating")`)
	}
	assert.Less(t, bob.progress[0].Params.Progress, bob.progress[1].Params.Progress)

	alice.must("release", obj{"token": held})
	assert.False(t, bob.answer(waiting).isError)
	bob.progress = nil
	bob.CloseStdin()
	assert.Zero(t, bob.finish())
	assert.Empty(t, bob.progress, "progress came after the answer")
}

func TestACancelledClaimLeavesTheQueue(t *testing.T) {
	t.Parallel()
	root := newProject(t)
	alice, bob, carol := startAgent(t, root, "alice"), startAgent(t, root, "bob"), startAgent(t, root, "carol")
	held := alice.claim(lock("db"))
	wait := obj{"resource": lock("db"), "waitMs": longWait}
	cancelled := bob.begin("claim", wait)
	alice.untilWaiters("bob")
	waiting := carol.begin("claim", wait)
	alice.untilWaiters("bob", "carol")

	bob.notify("notifications/cancelled", obj{"requestId": cancelled})
	alice.untilWaiters("carol")
	alice.must("release", obj{"token": held})
	assert.False(t, carol.answer(waiting).isError)
	assert.Equal(t, "carol", bob.status()[0].Owner)

	bob.CloseStdin()
	assert.Zero(t, bob.finish())
	assert.NotContains(t, bob.answers, fmt.Sprint(cancelled), "a cancelled call gets no answer")
}

func TestAWaiterGetsTheClaimOfAnAgentThatWentQuiet(t *testing.T) {
	t.Parallel()
	root := newProject(t)
	alice, bob := startAgent(t, root, "alice"), startAgent(t, root, "bob")
	lost := alice.claimWith(obj{"resource": lock("db"), "ttlMs": 300})
	bob.claimWith(obj{"resource": lock("db"), "waitMs": longWait})
	assert.False(t, alice.authorized(lost), "the server must not renew for its agent")
}
