package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

// callOverMCP returns a new server's answer to one call.
func (b *box) callOverMCP(tool, arguments string) string {
	b.t.Helper()
	server := testhelpers.StartCmd(b.t, b.command(testhelpers.Binary(b.t, "cmd/fencepost-server")))
	server.Send(`{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"test","version":"1"}}}`)
	server.Line()
	server.Send(`{"jsonrpc":"2.0","method":"notifications/initialized"}`)
	server.Send(fmt.Sprintf(`{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":%q,"arguments":%s}}`, tool, arguments))
	answer := server.Line()
	b.finish(server)
	return answer
}

func (b *box) writeOverMCP(token, path string) string {
	return b.callOverMCP("write", fmt.Sprintf(`{"token":%s,"path":%q,"content":"new"}`, token, path))
}

func TestATokenForADirectoryIsRefusedForTheFilesOfAProjectBeneathIt(t *testing.T) {
	t.Parallel()
	for name, layout := range map[string]string{"no git": "mkdir sub", "a nested repository": "mkdir -p .git sub/.git"} {
		t.Run(name, func(t *testing.T) {
			b := newBox(t).with("FENCEPOST_STORE=").in("a")
			b.script(layout).ok()
			b.in("sub").run("claim --file x --ttl 1h").exits(0)
			token := b.run("claim --file . --ttl 1h").exits(0).stdout

			for _, path := range []string{"sub/x", "sub/new/y"} {
				b.writeAs(token, path, "new").exits(3, "belongs to the store")
				require.Equal(t, "stale", b.run("check --file", path, token).exits(3).stdout)
				require.Regexp(t, `Not written.*belongs to the store`, b.writeOverMCP(token, path))
				require.Contains(t, b.callOverMCP("assert", fmt.Sprintf(`{"token":%s,"resource":{"kind":"file","target":%q}}`, token, path)), `"authorized":false`)
				require.NoFileExists(t, b.path(path))
			}
			b.run("check --file sub", token).exits(3)
			b.writeAs(token, "other/x", "new").ok()
			require.Contains(t, b.writeOverMCP(token, "x"), `"written":true`)
		})
	}
}

func TestATokenOfAFormerStoreStillWritesTheFilesThatItGuards(t *testing.T) {
	b := newBox(t).with("FENCEPOST_STORE=").in("a")
	sub := b.in("sub")
	b.run("claim --lock first").exits(0)
	token := sub.run("claim --file .. --ttl 1h").ok()
	sub.in(".fencepost")
	sub.run("claim --file x").refused(3)

	sub.writeAs(token, "x", "new").ok()
	sub.writeAs(token, "../y", "new").ok()
	b.writeAs(token, "sub/x", "new").ok()
	require.Contains(t, sub.writeOverMCP(token, "x"), `"written":true`)
}
