package mcpserver

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestABatchOverTheLimitIsRefusedWhole(t *testing.T) {
	a := startBuilt(t, newProject(t), "2025-03-26")
	var claims, pings []string
	for i := range 101 {
		claims = append(claims, toolCall(t, 1000+i, "claim", obj{"resource": lock(strconv.Itoa(i))}))
		pings = append(pings, `{"jsonrpc":"2.0","id":"`+strconv.Itoa(i)+`","method":"ping"}`)
	}
	a.sendBatch(claims...)
	require.Contains(t, a.await(noID).Error.Message, "has 101 messages and may have 100")
	require.Empty(t, a.status())
	a.sendBatch(pings[:100]...)
	require.Equal(t, 100, a.fileBatch())
}

func TestAHugeValueIsCutInAnAnswer(t *testing.T) {
	a := startBuilt(t, newProject(t), "2025-11-25")
	huge := strings.Repeat("x", 100_000)
	require.Less(t, len(a.await(a.request("tools/call", obj{"name": huge})).Error.Message), 2000)
	require.Less(t, len(a.await(a.request(huge, obj{})).Error.Message), 2000)
	require.Less(t, len(a.refused("claim", obj{"resource": file(huge)})), 2000)
}

func TestTheReasonOfAClaimIsMasked(t *testing.T) {
	a := startBuilt(t, newProject(t), "2025-11-25")
	a.claimWith(obj{"resource": lock("db"), "why": "curl -su me:hunter2 host"})
	require.Equal(t, "curl -su *** host", a.status()[0].Why)
}
