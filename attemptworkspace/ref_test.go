package attemptworkspace_test

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/attemptfence"
	"github.com/fencepost/fencepost/attemptworkspace"
)

// sample stands for the refs in users' journals. A change that needs a new one needs a new Protocol.
func sample(t testing.TB) (string, attemptworkspace.Ref) {
	data, err := os.ReadFile("testdata/ref.json")
	require.NoError(t, err)
	var ref attemptworkspace.Ref
	require.NoError(t, json.Unmarshal(data, &ref))
	return strings.TrimSpace(string(data)), ref
}

func TestStoredRefIsReadAndWrittenUnchanged(t *testing.T) {
	text, ref := sample(t)
	require.Equal(t, attemptfence.Owner{RunID: "nightly-build", Epoch: 3, Worker: "café #2"}, ref.Owner())
	require.Equal(t, "00112233445566778899aabbccddeeff", ref.FenceNonce())
	require.Equal(t, "/var/lib/jobs/work/nightly-build.3."+ref.FenceNonce(), ref.Path())
	require.Equal(t, uint64(65024), ref.Dev())
	require.Equal(t, uint64(1<<53+1), ref.Ino())
	data, err := json.Marshal(ref)
	require.NoError(t, err)
	require.Equal(t, text, string(data))
}

var badRefs = []struct{ old, new, why string }{
	{"attempt-workspace/1", "attempt-fence/1", "protocol"},
	{"work/nightly-build.3.", "work/", "path must end in"},
	{`"epoch":3`, `"epoch":4`, "path must end in"},
	{`"nightly-build"`, `"other"`, "path must end in"},
	{`"fenceNonce":"0`, `"fenceNonce":"1`, "path must end in"},
	{`"/var`, `"var`, "path must be absolute"},
	{"/work/", "/../", "path must be clean"},
	{"/work/", "/" + strings.Repeat("w", 1000) + "/", "path is"},
	{`"nightly-build"`, `"a/b"`, "run id"},
	{`"fenceNonce":"0`, `"fenceNonce":"g`, "fenceNonce"},
	{`"fenceNonce"`, `"nonce"`, `unknown field "nonce"`},
	{`"9007199254740993"`, "9007199254740993", `"ino"`},
}

func TestBadRefNamesItsField(t *testing.T) {
	text, _ := sample(t)
	for _, c := range badRefs {
		ref, err := attemptworkspace.ParseRef([]byte(strings.Replace(text, c.old, c.new, 1)))
		require.ErrorIs(t, err, attemptworkspace.ErrInvalidInput, c.new)
		require.ErrorContains(t, err, c.why)
		require.Zero(t, ref)
	}
}

func TestNoRefIsMadeFromNullOrWrittenFromZero(t *testing.T) {
	_, ref := sample(t)
	kept := ref
	require.ErrorIs(t, json.Unmarshal([]byte("null"), &kept), attemptworkspace.ErrInvalidInput)
	require.Equal(t, ref, kept)
	_, err := json.Marshal(attemptworkspace.Ref{})
	require.ErrorIs(t, err, attemptworkspace.ErrInvalidInput)
}

// Whatever is accepted has a workspace's name, and means the same to encoding/json.
func FuzzParseRef(f *testing.F) {
	text, _ := sample(f)
	f.Add([]byte(text))
	for _, c := range badRefs {
		f.Add([]byte(strings.Replace(text, c.old, c.new, 1)))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		ref, err := attemptworkspace.ParseRef(data)
		if err != nil {
			require.ErrorIs(t, err, attemptworkspace.ErrInvalidInput)
			return
		}
		name := ref.Path()[strings.LastIndexByte(ref.Path(), '/')+1:]
		require.Equal(t, fmt.Sprint(ref.Owner().RunID, ".", ref.Owner().Epoch, ".", ref.FenceNonce()), name)
		written, err := ref.MarshalJSON()
		require.NoError(t, err)
		require.JSONEq(t, string(data), string(written))
	})
}
