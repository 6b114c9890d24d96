package attemptfence_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/attemptfence"
)

func sample(t testing.TB) (string, attemptfence.Identity) {
	data, err := os.ReadFile("testdata/identity.json")
	require.NoError(t, err)
	id, err := attemptfence.ParseIdentity(data)
	require.NoError(t, err)
	return string(bytes.TrimSpace(data)), id
}

func TestStoredIdentityIsReadAndWrittenUnchanged(t *testing.T) {
	text, id := sample(t)
	require.Equal(t, attemptfence.Owner{RunID: "nightly-build", Epoch: 3, Worker: "café #2"}, id.Owner())
	require.Equal(t, "/var/lib/jobs/3/fence.sqlite", id.Path())
	require.Equal(t, "00112233445566778899aabbccddeeff", id.Nonce())
	require.Equal(t, uint64(65024), id.Dev())
	require.Equal(t, uint64(1<<64-1), id.Ino())
	data, err := json.Marshal(id)
	require.NoError(t, err)
	require.Equal(t, text, string(data))
}

func TestIdentityKeysMayComeInAnyOrderAndSpacing(t *testing.T) {
	text, id := sample(t)
	var fields map[string]json.RawMessage
	require.NoError(t, json.Unmarshal([]byte(text), &fields))
	sorted, err := json.MarshalIndent(fields, "\t", " ")
	require.NoError(t, err)
	var got attemptfence.Identity
	require.NoError(t, json.Unmarshal(sorted, &got))
	require.True(t, got == id)
}

var badIdentities = []struct{ old, new, why string }{
	{`"attempt-fence/1"`, `"attempt-fence/2"`, "protocol"},
	{`"/var/`, `"var/`, "path must be absolute"},
	{`/jobs/`, `/../`, "path must be clean"},
	{`/jobs/`, `/\u0000/`, "path must not contain a NUL"},
	{`/jobs/`, `/\ud800/`, `"path" has half`},
	{`/jobs/`, "/" + strings.Repeat("j", 448) + "/", "path is"},
	{`"nightly-build"`, `"../x"`, "run id"},
	{`"runId"`, `"runid"`, `unknown field "runid"`},
	{`"epoch":3`, `"epoch":0`, "epoch"},
	{`"epoch":3`, `"epoch":2147483648`, "epoch"},
	{`"epoch":3`, `"epoch":3.0`, `"epoch" must be an integer`},
	{`"epoch":3`, `"epoch":"3"`, `"epoch" must be an integer`},
	{`"epoch":3`, `"epoch":3,"epoch":3`, `duplicate field "epoch"`},
	{`"epoch":3,`, ``, `missing field "epoch"`},
	{`"café #2"`, `null`, `"worker" must be a string`},
	{`"café #2"`, `"\n"`, "worker"},
	{`é`, "\xe9", "UTF-8"},
	{`eeff"`, `eef"`, "nonce"},
	{`aabb`, `AABB`, "nonce"},
	{`"65024"`, `65024`, `"dev" must be a string`},
	{`"65024"`, `"065024"`, "dev"},
	{`"65024"`, `"-1"`, "dev"},
	{`615"`, `616"`, "ino"},
	{`}`, `,"extra":1}`, `unknown field "extra"`},
	{`}`, `}{}`, "not valid JSON"},
	{`}`, strings.Repeat(" ", 16<<10) + `}`, "longer than"},
}

func TestBadIdentityNamesItsField(t *testing.T) {
	text, _ := sample(t)
	for _, c := range badIdentities {
		id, err := attemptfence.ParseIdentity([]byte(strings.Replace(text, c.old, c.new, 1)))
		require.ErrorIs(t, err, attemptfence.ErrInvalidInput, c.new)
		require.ErrorContains(t, err, c.why)
		require.Zero(t, id)
	}
}

func TestNoIdentityIsMadeFromNullOrWrittenFromZero(t *testing.T) {
	_, id := sample(t)
	kept := id
	require.ErrorIs(t, json.Unmarshal([]byte("null"), &kept), attemptfence.ErrInvalidInput)
	require.Equal(t, id, kept)
	_, err := json.Marshal(attemptfence.Identity{})
	require.ErrorIs(t, err, attemptfence.ErrInvalidInput)
}

func TestErrorMatchesItsCodeAndItsCauseOnly(t *testing.T) {
	err := &attemptfence.Error{Op: "hold fence", Path: "/a\nb", Code: attemptfence.ErrStorage, Err: os.ErrClosed}
	require.EqualError(t, err, `hold fence "/a\nb": storage: file already closed`)
	require.ErrorIs(t, err, attemptfence.ErrStorage)
	require.ErrorIs(t, err, os.ErrClosed)
	require.NotErrorIs(t, err, attemptfence.ErrUnavailable)
	require.NotErrorIs(t, err, errors.New("storage"))
}

// Whatever is accepted means the same to encoding/json, and survives a round trip.
func FuzzParseIdentity(f *testing.F) {
	text, _ := sample(f)
	f.Add([]byte(text))
	for _, c := range badIdentities[:len(badIdentities)-1] {
		f.Add([]byte(strings.Replace(text, c.old, c.new, 1)))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		id, err := attemptfence.ParseIdentity(data)
		if err != nil {
			require.ErrorIs(t, err, attemptfence.ErrInvalidInput)
			require.Zero(t, id)
			return
		}
		written, err := id.MarshalJSON()
		require.NoError(t, err)
		require.JSONEq(t, string(data), string(written))
		again, err := attemptfence.ParseIdentity(written)
		require.NoError(t, err)
		require.Equal(t, id, again)
	})
}
