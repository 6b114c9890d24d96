package mcpserver

import (
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/testhelpers"
)

func TestReadersShareAClaimThatCannotWrite(t *testing.T) {
	t.Parallel()
	root := newProject(t)
	alice, bob := startAgent(t, root, "alice"), startAgent(t, root, "bob")
	alice.claimWith(obj{"resource": file("src"), "shared": true})
	bob.claimWith(obj{"resource": file("src/a"), "shared": "True"})
	assert.Contains(t, bob.refused("claim", obj{"resource": file("src/b"), "shared": false}), "shared by")
	assert.Contains(t, bob.refused("write", obj{"path": "src/a", "content": ""}), "without shared")
	assert.Contains(t, bob.must("assert", obj{}), "change nothing")
	assert.NoDirExists(t, filepath.Join(root, "src"))
}

func TestSlotsAreNumberedAndBounded(t *testing.T) {
	t.Parallel()
	a := startAgent(t, newProject(t), "alice")
	args := obj{"resource": lock("gpu"), "slots": 2}
	for slot := range 2 {
		assert.Equal(t, &slot, decode[claimResult](t, a.must("claim", args)).Slot)
	}
	a.refused("claim", args)
}

func TestOnlyAReentrantClaimPassesItsOwnHolder(t *testing.T) {
	t.Parallel()
	root := newProject(t)
	cmd := serverCommand("--root", root)
	cmd.Env = append(cmd.Env, "FENCEPOST_HOLDER=ada")
	a := connect(t, cmd)
	assert.Equal(t, "ada", decode[claimResult](t, a.must("claim", obj{"resource": file("src"), "shared": true})).Holder)
	assert.Contains(t, a.refused("claim", obj{"resource": file("src/a")}), "your own")
	assert.NotRegexp(t, `\d{16}`, a.refused("claim", obj{"resource": file("src/a"), "reentrant": true, "holder": "eve"}))
	a.claimWith(obj{"resource": file("src/a"), "reentrant": true})
	a.must("write", obj{"path": "src/a", "content": "of two claims, the one that can write is used"})
}

func TestAClaimThatAsksForNothingNewIsStoredWithNothingNew(t *testing.T) {
	t.Parallel()
	root := newProject(t)
	token := startAgent(t, root, "alice").claimWith(obj{"resource": file("a"), "shared": false, "reentrant": false, "holder": "", "slots": nil})
	p, err := openProject(root, "")
	require.NoError(t, err)
	defer func() { assert.NoError(t, p.close()) }()
	stored, err := storeOf(t, p).Find(t.Context(), token)
	require.NoError(t, err)
	assert.Zero(t, stored.Mode)
}

func TestARefusalDoesNotAdviseAWaitThatWouldDeadlock(t *testing.T) {
	t.Parallel()
	root := newProject(t)
	alice, bob := startAgent(t, root, "alice"), startAgent(t, root, "bob")
	alice.claimWith(obj{"resource": lock("a"), "holder": "ada"})
	bob.claimWith(obj{"resource": lock("b"), "holder": "bo"})
	bob.begin("claim", obj{"resource": lock("a"), "holder": "bo", "waitMs": longWait})
	alice.untilWaiters("bob")
	text := alice.refused("claim", obj{"resource": lock("b"), "holder": "ada"})
	assert.Contains(t, text, "deadlock")
	assert.NotContains(t, text, "waitMs")
}

func TestBadCombinationsNameTheirArguments(t *testing.T) {
	t.Parallel()
	a := startAgent(t, newProject(t), "alice")
	for want, args := range map[string]obj{
		"shared and slots":                       {"shared": true, "slots": 2},
		"slots must be a whole number from 1 to": {"slots": 0},
		"reentrant needs a holder":               {"reentrant": true},
		"shared must be true or false":           {"shared": "yes"},
		"holder must be a string":                {"holder": 7},
	} {
		args["resource"] = lock("a")
		assert.Contains(t, a.refused("claim", args), "Invalid input: "+want)
	}
	assert.Regexp(t, "Invalid input: .*slots", a.refused("claim", obj{"resource": file("a"), "slots": 2}))
	assert.Empty(t, a.status())
}

func TestAGuardedWriteRefusesAChangeThatItHasNotSeen(t *testing.T) {
	t.Parallel()
	root := newProject(t)
	a, path := startAgent(t, root, "alice"), filepath.Join(root, "a")
	a.claim(file("a"))
	first := decode[writeResult](t, a.must("write", obj{"path": "a", "content": "one", "ifSha256": "none"}))
	assert.Equal(t, writeResult{true, 3, path, fmt.Sprintf("%x", sha256.Sum256([]byte("one"))), false, ""}, first)
	a.must("write", obj{"path": "a", "content": "two", "ifSha256": first.SHA256})
	for guard, want := range map[string]string{first.SHA256: "has changed", "none": "has changed", "": "ifSha256", "abc": "ifSha256"} {
		assert.Contains(t, a.refused("write", obj{"path": "a", "content": "lost", "ifSha256": guard}), want)
	}
	assert.Equal(t, "two", contentOf(t, path))
}

func TestStatusListsWhatItIsAskedAbout(t *testing.T) {
	t.Parallel()
	a := startAgent(t, newProject(t), "alice")
	src, db := a.claim(file("src")), a.claimWith(obj{"resource": lock("db"), "holder": "ada"})
	listed := func(args obj) []service.Token {
		return tokensOf(decode[statusResult](t, a.must("status", args)).Claims)
	}
	assert.Equal(t, []service.Token{src}, listed(obj{"resource": file("src/a")}))
	assert.Equal(t, []service.Token{db}, listed(obj{"holder": "ada"}))
	assert.Empty(t, listed(obj{"holder": "ada", "resources": []obj{file("src"), lock("log")}}))
	assert.Equal(t, []service.Token{src, db}, listed(obj{"random_string": "x"}))
}

func TestAClaimTellsOfAPredecessorThatDiedAndHistoryShowsWhatItWrote(t *testing.T) {
	t.Parallel()
	root := newProject(t)
	alice, bob := startAgent(t, root, "alice"), startAgent(t, root, "bob")
	assert.JSONEq(t, `{"events":[]}`, bob.must("history", obj{}))
	dead := alice.claimWith(obj{"resource": file("src"), "holder": "ada"})
	alice.must("write", obj{"token": dead, "path": "src/a", "content": "half"})
	alice.Kill()
	next := decode[claimResult](t, bob.must("claim", obj{"resource": file("src/a")}))
	require.NotNil(t, next.Previous)
	assert.Equal(t, dead, next.Previous.Token)
	assert.Regexp(t, `"alice".*died`, next.Note)
	assert.NotContains(t, bob.must("claim", obj{"resource": lock("db")}), "previous")

	listed := func(args obj) (events []string) {
		result := decode[historyResult](t, bob.must("history", args))
		for _, e := range result.Events {
			events = append(events, fmt.Sprint(e.Owner, " ", e.Event))
		}
		return append(events, fmt.Sprint(result.Omitted, " omitted"))
	}
	assert.Equal(t, []string{"alice granted", "alice wrote", "alice died", "0 omitted"}, listed(obj{"holder": "ada", "sinceMs": longWait}))
	assert.Equal(t, []string{"alice died", "bob granted", "2 omitted"}, listed(obj{"resource": file("src/a"), "limit": 2}))
	testhelpers.Until(t, "the events are too old", func() bool { return len(listed(obj{"sinceMs": 1})) == 1 })
}
