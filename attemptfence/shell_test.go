//go:build unix

package attemptfence

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

func shellCommand(t *testing.T, args ...string) *exec.Cmd {
	return exec.Command(testhelpers.Need(t, "sqlite3"), append([]string{"-batch", "-init", os.DevNull}, args...)...)
}

// shell returns what the sqlite3 shell prints, errors included.
func shell(t *testing.T, id Identity, sql string) string {
	out, _ := shellCommand(t, id.Path(), sql).CombinedOutput()
	return strings.TrimSpace(string(out))
}

// shellIn returns a shell that has begun a transaction and read in it.
func shellIn(t *testing.T, id Identity, begin string) actor {
	sh := actor{testhelpers.StartCmd(t, shellCommand(t, id.Path())), t}
	sh.must(begin+"; SELECT state FROM fence;", "open")
	return sh
}

func TestShellReadTransactionHoldsTheFence(t *testing.T) {
	id := newFence(t)
	sh, joiner := shellIn(t, id, "BEGIN"), startActor(t, id)
	// Here it is SQLite that finds the lock, after it has become a pending writer.
	for range 25 {
		require.Equal(t, "held", tryFence(id))
		joiner.must("touch", "holding")
	}
	onTry(t, 3, func() { sh.must("COMMIT; SELECT 'done';", "done") })
	require.Equal(t, "closed", fenceOutcome(Fence(patient(t), id)))
	sh.must("SELECT state FROM fence;", "fenced")
}

func TestShellExclusiveTransactionMakesHoldersBusy(t *testing.T) {
	id := newFence(t)
	sh := shellIn(t, id, "BEGIN EXCLUSIVE")
	require.Equal(t, "busy", tryHold(id))
	require.Equal(t, "held", tryFence(id))
	sh.Kill()
	require.Equal(t, "holding", tryHold(id))
}

func TestHoldBlocksTheShellsWrites(t *testing.T) {
	id := newFence(t)
	h := mustHold(t, id)
	for _, sql := range []string{"BEGIN EXCLUSIVE", "UPDATE fence SET state = 'fenced'", "PRAGMA journal_mode=WAL"} {
		require.Contains(t, shell(t, id, sql), "database is locked", sql)
	}
	require.Equal(t, "open", shell(t, id, "SELECT state FROM fence"))
	require.NoError(t, h.Release())
	require.Empty(t, shell(t, id, "BEGIN EXCLUSIVE"))
}

func TestNoShellStatementReopensOrRelabelsAFence(t *testing.T) {
	const reopened = "protocol, run_id, epoch, worker, nonce, 'open' FROM fence"
	statements := []string{
		"DELETE FROM fence",
		"DELETE FROM fence WHERE rowid = 1",
		"UPDATE fence SET state = 'open'",
		"UPDATE fence SET state = NULL",
		"UPDATE fence SET state = 'FENCED'",
		"UPDATE OR REPLACE fence SET state = 'open'",
		"UPDATE OR IGNORE fence SET state = 'open'",
		"UPDATE OR FAIL fence SET state = 'open'",
		"INSERT INTO fence SELECT " + reopened,
		"INSERT OR IGNORE INTO fence SELECT " + reopened,
		"INSERT OR REPLACE INTO fence (rowid, protocol, run_id, epoch, worker, nonce, state) SELECT rowid, " + reopened,
		"REPLACE INTO fence (rowid, state) VALUES (1, 'open')",
		"INSERT INTO fence (rowid) VALUES (1) ON CONFLICT DO UPDATE SET state = 'open'",
	}
	for _, column := range []string{"rowid", "protocol", "run_id", "epoch", "worker", "nonce"} {
		statements = append(statements, "UPDATE fence SET state = 'fenced', "+column+" = 99")
	}
	id := newFence(t)
	for _, next := range []string{"closed", "already"} {
		before := readFile(t, id.Path())
		for _, sql := range statements {
			require.Contains(t, shell(t, id, sql), "a fence ", sql)
			require.Equal(t, before, readFile(t, id.Path()), sql)
		}
		require.Equal(t, next, tryFence(id))
	}
}

func TestShellFindsTheDocumentedFormat(t *testing.T) {
	id := newFence(t)
	require.Equal(t, "ok\ndelete\n0x53464631\n1\nattempt-fence/1|build|7|worker one|"+id.Nonce()+"|open",
		shell(t, id, `PRAGMA integrity_check; PRAGMA journal_mode; SELECT printf('0x%x', application_id) FROM pragma_application_id;
			PRAGMA user_version; SELECT * FROM fence`))
}

func TestFenceThatTheShellRewroteOrClosedStaysValid(t *testing.T) {
	for _, size := range []string{"512", "65536"} {
		id := newFence(t)
		require.Empty(t, shell(t, id, "PRAGMA page_size="+size+"; VACUUM"))
		require.Equal(t, "holding", tryHold(id))
		require.Empty(t, shell(t, id, "UPDATE fence SET state = 'fenced'"))
		require.Equal(t, "refused", tryHold(id))
		require.Equal(t, "already", tryFence(id))
	}
}
