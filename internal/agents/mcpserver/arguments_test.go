package mcpserver

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/service"
)

func TestNumbersAndObjectsSentAsStringsAreAccepted(t *testing.T) {
	root := newProject(t)
	a := startAgent(t, root, "alice")
	resource := encode(t, file("a"))
	token := fmt.Sprint(a.claimWith(obj{"resource": resource, "resources": encode(t, []obj{lock("db")}), "ttlMs": "700000", "waitMs": "17"}))
	rows := a.status()
	require.Len(t, rows, 2)
	assert.EqualValues(t, 700_000, rows[0].TTLMs)

	assert.JSONEq(t, `{"authorized":true}`, a.must("assert", obj{"resource": resource, "token": token}))
	a.must("renew", obj{"resource": resource, "token": token, "ttlMs": "800000"})
	assert.EqualValues(t, 800_000, a.status()[0].TTLMs)
	a.must("write", encode(t, obj{"resource": resource, "token": token, "path": "a", "content": resource}))
	assert.Equal(t, resource, contentOf(t, filepath.Join(root, "a")))
	assert.NotEmpty(t, a.released(obj{"resource": resource, "token": token}))
}

func TestStatusTakesWhateverAClientSendsForNoArguments(t *testing.T) {
	a := startAgent(t, newProject(t), "alice")
	for _, args := range []any{nil, obj{}, "", "{}", obj{"random_string": "dummy"}} {
		assert.JSONEq(t, `{"claims":[]}`, a.must("status", args))
	}
	assert.False(t, a.answer(a.request("tools/call", obj{"name": "status"})).isError)
}

func parse[T any](t testing.TB, raw string) (args T, err error) {
	schema, err := schemaFor[T](true)
	require.NoError(t, err)
	err = decodeArguments([]byte(raw), schema, &args)
	return args, err
}

func TestEverySpellingOfATokenIsReadExactly(t *testing.T) {
	for _, raw := range []string{
		`1798185356123457`, `"1798185356123457"`, `" 1798185356123457\n"`, `1798185356123457.0`, `1.798185356123457e15`, `"1.798185356123457E+15"`,
	} {
		args, err := parse[tokenArgs](t, `{"token":`+raw+`}`)
		require.NoError(t, err, raw)
		assert.Equal(t, service.Token(1798185356123457), *args.Token, raw)
	}
	for _, raw := range []string{
		`1798185356123457.01`, `9007199254740993`, `-1`, `1e999999999`, `1e-999999999`, `"0x11"`, `"1_000"`, `"1,000"`, `"NaN"`, `"17 18"`, `true`, `[17]`, `{}`,
	} {
		_, err := parse[tokenArgs](t, `{"token":`+raw+`}`)
		assert.ErrorContains(t, err, "token must be the whole number that claim returned", raw)
	}
}

func TestLooseButPlainClaimsAreAccepted(t *testing.T) {
	const db = `{"kind":"lock","target":"db"}`
	want := claimArgs{Resources: []resourceArg{{rules.KindLock, "db"}}, TTLMs: 600_000}
	for _, raw := range []string{
		`{"resources":[` + db + `]}`,
		`{"resources":` + db + `}`,
		`{"resources":[` + strconv.Quote(db) + `]}`,
		`{ "resources" : ` + strconv.Quote(" [ "+db+" ] ") + ` }`,
		`{"resources":[` + db + `],"resource":null,"ttlMs":null,"waitMs":null,"why":null}`,
		`{"resources":[` + db + `],"resource":"","ttlMs":"","waitMs":"null","why":""}`,
		`{"resources":[` + db + `],"resource":{}}`,
	} {
		got, err := parse[claimArgs](t, raw)
		require.NoError(t, err, raw)
		assert.Equal(t, want, got, raw)
	}
}

func TestBadArgumentsAreRefusedByNameAndChangeNothing(t *testing.T) {
	root := newProject(t)
	put(t, filepath.Join(root, "a"), "precious")
	a := startAgent(t, root, "alice")
	write := fmt.Sprintf(`{"token":%d,"path":"a"`, a.claim(file("a")))
	const claim = `{"resource":{"kind":"lock","target":"db"}`
	before := snapshot(t, root)
	for _, c := range []struct{ tool, args, cause string }{
		{"claim", `{}`, "nothing to claim"},
		{"claim", `{"resources":[]}`, "nothing to claim"},
		{"claim", `[]`, "the arguments must be a JSON object"},
		{"claim", `{"resource":"src/a.go"}`, "resource must be an object such as"},
		{"claim", `{"resources":"a, b"}`, "resources must be a list such as"},
		{"claim", `{"resources":["a"]}`, "resources[0] must be an object"},
		{"claim", `{"resources":[null]}`, "resources[0] must be an object"},
		{"claim", `{"resources":[` + strings.Repeat("{},", maxResources) + `{}]}`, "1001 items"},
		{"claim", `{"resource":{"target":"a"}}`, "resource.kind is missing"},
		{"claim", claim + `,"resources":[{"kind":"dir","target":"a"}]}`, `resources[0].kind must be one of ["file","lock"], not "dir"`},
		{"claim", `{"resource":{"kind":"file","path":"a"}}`, `"resource.path" is unknown; the names to use there are kind, target`},
		{"claim", `{"resource":{"kind":"file","target":""}}`, "the path is empty"},
		{"claim", `{"resource":{"kind":"lock","target":" "}}`, "the lock name is empty"},
		{"claim", claim + `,"ttl":5000}`, `"ttl" is unknown`},
		{"claim", claim + `,"ttlMs":"30s"}`, "ttlMs must be a whole number of milliseconds from 10 to 604800000, not `30s`"},
		{"claim", claim + `,"ttlMs":0}`, "ttlMs must be"},
		{"claim", claim + `,"waitMs":-1}`, "waitMs must be"},
		{"claim", claim + `,"waitMs":9007199254740991}`, "waitMs must be"},
		{"claim", claim + `,"why":"` + strings.Repeat("y", 2000) + `"}`, "the limit is 1024"},
		{"renew", `{"token":1,"ttlMs":0}`, "ttlMs must be"},
		{"write", write + `}`, "content is missing"},
		{"write", write + `,"content":null}`, "content is missing"},
		{"write", write + `,"content":{"a":1}}`, "content must be a string"},
		{"write", write + `,"content":"\ud83d"}`, "content is not valid Unicode"},
		{"write", write + `,"content":"\uDE00"}`, "content is not valid Unicode"},
		{"write", write + ",\"content\":\"caf\xe9\"}", "content is not valid Unicode"},
		{"write", write + `,"content":"eA==","encoding":"base64"}`, `"encoding" is unknown`},
	} {
		text := a.refused(c.tool, json.RawMessage(c.args))
		assert.Contains(t, text, c.cause)
		assert.Regexp(t, `^Invalid input: .{10,200}\. Nothing was changed\.$`, text)
	}
	assert.Equal(t, before, snapshot(t, root))
}

func FuzzAcceptedArgumentsFitTheSchema(f *testing.F) {
	f.Add(`{"resource":"{\"kind\":\"file\",\"target\":\"a\"}","ttlMs":"1e3","why":"x"}`)
	f.Add(`{"resources":{"kind":"lock","target":"a"},"waitMs":17.0}`)
	schema, err := schemaFor[claimArgs](true)
	require.NoError(f, err)
	resolved, err := schema.Resolve(nil)
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, raw string) {
		var args claimArgs
		if err := decodeArguments([]byte(raw), schema, &args); err != nil {
			require.ErrorIs(t, err, service.ErrInvalidInput)
			return
		}
		require.NoError(t, resolved.Validate(decode[obj](t, encode(t, args))))
	})
}
