package mcpserver

import (
	"debug/buildinfo"
	"fmt"
	"os"
	"regexp"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

func listOf(item string, size int) string {
	return "[" + strings.Repeat(item+",", size/len(item)) + item + "]"
}

// needsShippedServer skips a test of huge messages if the server was built with the race detector,
// which gives each message three times the memory and ten times the time.
func needsShippedServer(t *testing.T) {
	t.Helper()
	built, err := buildinfo.ReadFile(testhelpers.Binary(t, "cmd/fencepost-server"))
	require.NoError(t, err)
	if slices.Contains(built.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("huge messages are tested on the server as it ships, without the race detector")
	}
}

func TestAHugeListIsRefusedInMemoryOfItsOwnSize(t *testing.T) {
	needsShippedServer(t)
	a := startBuilt(t, newProject(t), "2025-11-25")
	token := a.claim(lock("db"))
	size := testhelpers.Size(16<<20, 80<<20)
	a.Send(`{"method":"tools/call","params":{"name":"claim","arguments":{"resources":` + listOf(`{"kind":"lock","target":"a"}`, size) + `}},"jsonrpc":"2.0","id":100}`)
	refusal := a.answer(100)
	assert.True(t, refusal.isError)
	assert.Contains(t, refusal.text, "the limit is 1000")
	assert.True(t, a.authorized(token))

	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", a.Pid()))
	peak := regexp.MustCompile(`(?s)^Name:\s*fencepost.*VmHWM:\s*(\d+) kB`).FindSubmatch(status)
	if err != nil || peak == nil {
		t.Skip("the server's peak memory is known only from Linux's /proc")
	}
	kib, err := strconv.Atoi(string(peak[1]))
	require.NoError(t, err)
	assert.Less(t, kib<<10, 3*size+32<<20)
}

func TestAnOversizedPartIsRefusedWhereverItIs(t *testing.T) {
	locks, empties := listOf(`{"kind":"lock","target":"a"}`, smallJSON), listOf("{}", smallJSON)
	for params, want := range map[string]error{
		`"arguments":{"resources":` + listOf(strconv.Quote(strings.Repeat("a", 1000)), 2*smallJSON) + `}`: errTooManyResources,
		`"arguments":{"resources":` + listOf("[[]]", smallJSON) + `}`:                                     errTooManyResources,
		`"arguments":{"resources":` + strconv.Quote(locks) + `}`:                                          errTooManyResources,
		`"arguments":` + strconv.Quote(`{"resources":`+locks+`}`):                                         errTooManyResources,
		`"arguments":{"resources":[]},"_meta":{"a":` + empties + `}`:                                      errTooManyParts,
	} {
		assert.Equal(t, want, checkSize("", []byte(`{"params":{`+params+`}}`), false), params[:40])
	}
	_, err := parse[claimArgs](t, `{"resource":`+strconv.Quote(`{"a":`+empties+`}`)+`}`)
	assert.ErrorIs(t, err, errTooManyParts)
}

func TestTheLargestProperCallsAreNotTooLarge(t *testing.T) {
	resources := make([]obj, maxResources)
	for i := range resources {
		resources[i] = file(strings.Repeat("a/", 1000))
	}
	assert.NoError(t, checkSize("", []byte(toolCall(t, 1, "claim", obj{"resources": resources, "why": "a, b"})), false))
	assert.NoError(t, checkSize("", []byte(toolCall(t, 1, "write", obj{"content": `{"resources":` + listOf("0", smallJSON) + `}`, "path": "resources"})), false))
}

func TestOnlyContentMayBeHuge(t *testing.T) {
	huge := strings.Repeat(`a"\`, smallJSON/2)
	for name, args := range map[string]any{
		"why":    obj{"resource": lock("db"), "why": huge},
		"target": obj{"resources": encode(t, []obj{lock("db"), lock(huge)})},
		"path":   encode(t, obj{"content": "{", "path": huge}),
		"token":  obj{"content": huge, "resource": file("}"), "token": huge},
	} {
		line := []byte(toolCall(t, 1, "claim", args))
		p := new(decoder).decode(line, len(line))
		require.Empty(t, len(p.messages), name)
		assert.Regexp(t, `Invalid input: \\"`+name+`\\" has \d+ bytes, and only write's content .*"isError":true`, string(p.refusals[0]))
	}
	for _, params := range []string{
		`"arguments":{"path":"why","content":%s}`,
		`"arguments" : { "\u0063ontent" : %s }`,
		`"arguments":{"resource":{}},"_meta":{"a":%s}`,
	} {
		assert.NoError(t, checkSize("", fmt.Appendf(nil, `{"params":{`+params+`}}`, encode(t, huge)), false), params)
	}
	assert.NoError(t, checkSize("", []byte(toolCall(t, 1, "write", encode(t, obj{"content": huge}))), false))
}
