package mcpserver

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/testhelpers"
)

func TestTwoServersAndTheCommandLineContendAndSeeEachOther(t *testing.T) {
	t.Parallel()
	root := newProject(t)
	alice := connect(t, builtServer(t, "--root", root, "--owner", "alice"))
	bob := connect(t, builtServer(t, "--root", root, "--owner", "bob"))
	everyoneSees := func(owner string) {
		t.Helper()
		out, _ := cli(t, root, "status", "--json")
		for _, rows := range [][]service.Row{alice.status(), bob.status(), decode[[]service.Row](t, out)} {
			require.Len(t, rows, 1)
			assert.Equal(t, owner, rows[0].Owner)
		}
	}

	first := alice.claim(file("src"))
	assert.Contains(t, bob.refused("claim", obj{"resource": file("src/a.go")}), `held by "alice"`)
	out, status := cli(t, root, "claim", "--file", "src/a.go", "--json")
	assert.Equal(t, 3, status)
	assert.Equal(t, "alice", decode[obj](t, out)["heldBy"])
	everyoneSees("alice")

	alice.must("release", obj{"token": first})
	out, status = cli(t, root, "claim", "--file", "src", "--owner", "carol", "--ttl", "10m")
	require.Zero(t, status)
	second := decode[service.Token](t, out)
	assert.Contains(t, alice.refused("claim", obj{"resource": file("src")}), `held by "carol"`)
	everyoneSees("carol")

	waiting := bob.begin("claim", obj{"resource": file("src"), "waitMs": longWait})
	alice.untilWaiters("bob")
	_, status = cli(t, root, "release", out)
	require.Zero(t, status)
	third := decode[claimResult](t, bob.answer(waiting).text).Token
	everyoneSees("bob")
	assert.IsIncreasing(t, []service.Token{first, second, third})
}

func TestServersThatTakeTurnsLoseNoUpdate(t *testing.T) {
	t.Parallel()
	root, rounds := newProject(t), testhelpers.Size(5, 100)
	counter := filepath.Join(root, "counter")
	put(t, counter, "0")
	agents := []*agent{startAgent(t, root, "a"), startAgent(t, root, "b"), startAgent(t, root, "c")}
	t.Run("agents", func(t *testing.T) {
		for i, a := range agents {
			t.Run(strconv.Itoa(i), func(t *testing.T) {
				t.Parallel()
				a.t = t
				for range rounds {
					token := a.claimWith(obj{"resource": file("counter"), "waitMs": longWait})
					a.must("write", obj{"token": token, "path": "counter", "content": strconv.Itoa(decode[int](t, contentOf(t, counter)) + 1)})
					a.must("release", obj{"token": token})
				}
			})
		}
	})
	assert.Equal(t, strconv.Itoa(len(agents)*rounds), contentOf(t, counter))
}

func TestStatusHasTheRowsOfTheCommandLine(t *testing.T) {
	t.Parallel()
	root := newProject(t)
	a := startAgent(t, root, "alice")
	a.claimWith(obj{"resources": []obj{file("src"), lock("DB")}, "why": "tidying"})
	out, _ := cli(t, root, "status", "--json")
	want, got := decode[[]obj](t, out), decode[map[string][]obj](t, a.must("status", obj{}))["claims"]
	require.Len(t, want, 2)
	for _, row := range append(want[:2:2], got...) {
		for _, moving := range []string{"expiresAtMs", "remainingMs"} {
			require.Positive(t, row[moving])
			row[moving] = 0
		}
	}
	assert.Equal(t, want, got)
}

func TestAStaleWriterCannotHarmItsSuccessor(t *testing.T) {
	t.Parallel()
	root := newProject(t)
	alice, bob := startAgent(t, root, "alice"), startAgent(t, root, "bob")
	stale := alice.expired(file("plan.md"))
	current := bob.claim(file("plan.md"))
	bob.must("write", obj{"token": current, "path": "plan.md", "content": "bob's"})

	for _, text := range []string{
		alice.refused("write", obj{"token": stale, "path": "plan.md", "content": "alice's"}),
		alice.refused("renew", obj{"token": stale}),
		alice.refused("claim", obj{"resource": file("plan.md")}),
		alice.must("assert", obj{"token": stale}),
		alice.must("release", obj{"token": stale}),
	} {
		assert.Regexp(t, `held by \\?"bob\\?" for another \d+m`, text)
		assert.NotContains(t, text, fmt.Sprint(current), "a refusal must not hand over the successor's token")
	}
	assert.Equal(t, "bob's", contentOf(t, filepath.Join(root, "plan.md")))
	assert.True(t, bob.authorized(current))
}

func TestAnExpiredClaimWritesNothingUntilItIsRenewed(t *testing.T) {
	t.Parallel()
	root := newProject(t)
	a := startAgent(t, root, "alice")
	token := a.expired(file("a"))
	write := obj{"token": token, "path": "a", "content": "late"}
	assert.Contains(t, a.refused("write", write), "Call renew")
	assert.NoFileExists(t, filepath.Join(root, "a"))
	a.must("renew", obj{"token": token, "resource": file("a"), "ttlMs": 600_000})
	a.must("write", write)
}

func TestClaimsLastTenMinutesOrAsAsked(t *testing.T) {
	t.Parallel()
	a := startAgent(t, newProject(t), "alice")
	granted := decode[claimResult](t, a.must("claim", obj{"resource": lock("a")}))
	assert.WithinDuration(t, time.Now().Add(10*time.Minute), time.UnixMilli(granted.ExpiresAtMs), testhelpers.Patience)
	assert.EqualValues(t, 600_000, a.status()[0].TTLMs)

	for _, args := range []obj{{"token": granted.Token, "ttlMs": 3_600_000}, {"token": granted.Token}} {
		renewed := decode[renewResult](t, a.must("renew", args))
		assert.Equal(t, granted.Token, renewed.Token)
		assert.WithinDuration(t, time.Now().Add(time.Hour), time.UnixMilli(renewed.ExpiresAtMs), testhelpers.Patience)
	}
}

func TestAClaimOfSeveralResourcesIsAllOrNothing(t *testing.T) {
	t.Parallel()
	root := newProject(t)
	alice, bob := startAgent(t, root, "alice"), startAgent(t, root, "bob")
	held := alice.claim(lock("db"))
	both := obj{"resource": file("a"), "resources": []obj{file("b"), lock("db")}}
	bob.refused("claim", both)
	assert.Len(t, bob.status(), 1)
	alice.must("release", obj{"token": held})
	bob.claimWith(both)
	assert.Len(t, bob.status(), 3)
}

func TestATokenNamedWithAnotherResourceDoesNothing(t *testing.T) {
	t.Parallel()
	root := newProject(t)
	a := startAgent(t, root, "alice")
	token := a.claim(file("a"))
	wrong := obj{"token": token, "resource": file("b")}
	assert.False(t, decode[assertResult](t, a.must("assert", wrong)).Authorized)
	assert.False(t, decode[releaseResult](t, a.must("release", wrong)).Released)
	a.refused("renew", wrong)
	a.refused("write", obj{"token": token, "resource": file("b"), "path": "a", "content": ""})
	assert.NoFileExists(t, filepath.Join(root, "a"))

	right := obj{"token": token, "resource": file("a")}
	assert.JSONEq(t, `{"authorized":true}`, a.must("assert", right))
	assert.NotEmpty(t, a.released(right))
}

func TestAStoreThatCannotBeReadAuthorizesNothing(t *testing.T) {
	t.Parallel()
	root := newProject(t)
	a := startAgent(t, root, "alice")
	token := a.claim(file("a"))
	put(t, filepath.Join(root, ".git", "commondir"), "nowhere")
	assert.Contains(t, a.refused("assert", obj{"token": token}), "commondir")
	a.refused("write", obj{"token": token, "path": "a", "content": ""})

	require.NoError(t, os.Remove(filepath.Join(root, ".git", "commondir")))
	assert.True(t, a.authorized(token))
}
