package mcpserver

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/lease/service"
)

func tokensOf(rows []service.Row) (tokens []service.Token) {
	for _, row := range rows {
		tokens = append(tokens, row.Token)
	}
	return tokens
}

func (a *agent) released(args obj) []service.Token {
	a.t.Helper()
	result := decode[releaseResult](a.t, a.must("release", args))
	require.Equal(a.t, len(result.Claims) > 0, result.Released)
	return tokensOf(result.Claims)
}

func TestACallWithNoTokenUsesTheCallersOwnClaimAndNoOther(t *testing.T) {
	t.Parallel()
	root := newProject(t)
	alice, bob := startAgent(t, root, "alice"), startAgent(t, root, "bob")
	src := alice.claim(file("src"))
	assert.Equal(t, src, decode[renewResult](t, alice.must("renew", obj{})).Token)
	assert.JSONEq(t, `{"authorized":true}`, alice.must("assert", obj{}))
	db := alice.claim(lock("db"))
	assert.Contains(t, alice.refused("renew", obj{}), "2 claims")
	assert.Equal(t, db, decode[renewResult](t, alice.must("renew", obj{"resource": lock("DB")})).Token)
	alice.must("write", obj{"path": "src/a", "content": "alice"})

	assert.Contains(t, alice.refused("write", obj{"path": "b", "content": "x"}), "no claim that covers")
	assert.Contains(t, alice.refused("write", obj{"path": "src/a", "content": "x", "token": 0}), "stale token 0")
	assert.Contains(t, alice.refused("write", obj{"path": "src/a", "content": "x", "holder": "another"}), "no claim")
	assert.Contains(t, bob.refused("write", obj{"path": "src/a", "content": "x"}), "no claim")
	assert.Contains(t, bob.must("assert", obj{"resource": file("src/a")}), `"authorized":false`)
	assert.Equal(t, "alice", contentOf(t, filepath.Join(root, "src", "a")))
}

func TestAnEndedClaimIsNotSwappedForItsSuccessorsThroughOneServer(t *testing.T) {
	t.Parallel()
	root := newProject(t)
	a := startAgent(t, root, "team")
	old := a.expired(file("a"))
	assert.Contains(t, a.refused("write", obj{"path": "a", "content": "late"}), "Call renew")
	a.claim(file("a"))
	assert.Contains(t, a.refused("write", obj{"path": "a", "content": "late"}), "one has ended")
	assert.Contains(t, a.must("assert", obj{"resource": file("a")}), `"authorized":false`)
	assert.NoFileExists(t, filepath.Join(root, "a"))

	require.False(t, a.authorized(old))
	a.must("write", obj{"path": "a", "content": "the client now knows which claim ended"})
}

func TestACancelledClaimIsNotUsedByACallWithNoToken(t *testing.T) {
	t.Parallel()
	var hs handovers
	h := &handover{token: 1, release: func() {}}
	assert.False(t, hs.delivered(h), "the answer is not written yet")
	hs.writing(h)
	assert.True(t, hs.delivered(h))
	hs.cancelledAfterAnswer(h.id)
	assert.False(t, hs.delivered(h) || hs.relyOn(h))

	h = &handover{token: 2, release: func() {}}
	hs.writing(h)
	assert.True(t, hs.relyOn(h))
	hs.cancelledAfterAnswer(h.id)
	assert.True(t, hs.delivered(h), "a claim that was used stands")
}

func TestReleaseWithNoTokenEndsTheCallersClaimsOnly(t *testing.T) {
	t.Parallel()
	root := newProject(t)
	alice, bob := startAgent(t, root, "alice"), startAgent(t, root, "bob")
	first, second, third := alice.claim(file("src/a")), alice.claim(lock("db")), alice.claim(lock("cache"))
	helpers := alice.claimWith(obj{"resource": lock("docs"), "holder": "helper"})
	bobs := bob.claim(lock("log"))
	fromShell, status := cli(t, root, "claim", "--lock", "shell", "--holder", "helper", "--ttl", "1h")
	require.Zero(t, status)

	assert.Empty(t, alice.released(obj{"resource": lock("log")}))
	assert.Equal(t, []service.Token{first}, alice.released(obj{"resource": file("src")}))
	assert.Equal(t, []service.Token{second, third}, alice.released(obj{}))
	assert.Empty(t, alice.released(obj{}))
	assert.Equal(t, fmt.Sprintf("[%d %s]", helpers, fromShell), fmt.Sprint(alice.released(obj{"holder": "helper"})))
	assert.Equal(t, []service.Token{bobs}, tokensOf(alice.status()))
}

func TestRenewWithOnlyAHolderRenewsAllOfItsClaimsAndHidesNoEndedOne(t *testing.T) {
	t.Parallel()
	root := newProject(t)
	here, elsewhere := startAgent(t, root, "here"), startAgent(t, root, "elsewhere")
	claimFor := func(a *agent, holder, name string) service.Token {
		return decode[claimResult](t, a.must("claim", obj{"resource": lock(name), "holder": holder})).Token
	}
	assert.Contains(t, here.refused("renew", obj{"holder": "ann"}), "no claim")
	first, second, third := claimFor(here, "ann", "a"), claimFor(here, "ann", "b"), claimFor(elsewhere, "ann", "c")
	claimFor(here, "bob", "d")

	const hour = 3_600_000
	renewed := decode[renewResult](t, here.must("renew", obj{"holder": "ann", "ttlMs": hour}))
	assert.Equal(t, []service.Token{first, second, third}, tokensOf(renewed.Claims))
	for _, row := range decode[statusResult](t, here.must("status", obj{})).Claims {
		assert.Equal(t, row.Holder == "ann", row.TTLMs == hour, row.Label)
	}

	elsewhere.must("release", obj{"token": second})
	assert.Contains(t, here.refused("renew", obj{"holder": "ann"}), fmt.Sprint(second))
	assert.Equal(t, []service.Token{first, third}, tokensOf(decode[renewResult](t, here.must("renew", obj{"holder": "ann"})).Claims))
}

func TestActingOnAnothersTokenWorksAndSaysWhoseItWas(t *testing.T) {
	t.Parallel()
	root := newProject(t)
	alice, bob := startAgent(t, root, "alice"), startAgent(t, root, "bob")
	note := func(a *agent, tool string, args obj) string {
		return decode[struct{ Note string }](t, a.must(tool, args)).Note
	}
	token := alice.claimWith(obj{"resource": file("a"), "holder": "ada"})
	assert.Contains(t, note(bob, "write", obj{"token": token, "path": "a", "content": ""}), `"alice"`)
	for _, tool := range []string{"assert", "renew"} {
		assert.Contains(t, note(bob, tool, obj{"token": token}), `"alice", as holder "ada"`)
		assert.Contains(t, note(alice, tool, obj{"token": token, "holder": "eve"}), `holder "ada"`)
		assert.Empty(t, note(alice, tool, obj{"token": token}))
		assert.Empty(t, note(bob, tool, obj{"token": token, "holder": "ada"}))
	}
	assert.Contains(t, note(bob, "release", obj{"token": token}), `"alice"`)
	assert.Empty(t, alice.status())
}

func TestAnOpenGrantOutlastsTheMemoryOfClosedOnes(t *testing.T) {
	var gs grants
	for token := range service.Token(maxRemembered + 3) {
		gs.remember(grant{token: token})
		if token > 0 {
			gs.close(token)
		}
	}
	for token, want := range map[service.Token]bool{0: true, 1: false, 2: true} {
		_, known := gs.recall(token)
		assert.Equal(t, want, known, token)
	}
	assert.Len(t, gs.openOf(""), 1)
}
