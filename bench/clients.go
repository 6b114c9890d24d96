package main

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"sync"
	"time"
)

// An mcpServer is a running fencepost-server, of which this process is the client.
type mcpServer struct{ *child }

func (s site) mcp() mcpServer {
	server := mcpServer{start(s.command("fencepost-server"))}
	s.atEnd(server.finish)
	server.call("initialize", `{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"bench","version":"1"}}`)(1)
	must(fmt.Fprintln(server.in, `{"jsonrpc":"2.0","method":"notifications/initialized"}`))
	return server
}

var mcpCalls int

// call makes a contender of a request, whose result must be no error, and have each of the texts.
func (m mcpServer) call(method, params string, texts ...string) contender {
	return each(func() time.Duration {
		mcpCalls++
		var reply json.RawMessage
		took := timed(func() {
			must(fmt.Fprintf(m.in, `{"jsonrpc":"2.0","id":%d,"method":%q,"params":%s}`+"\n", mcpCalls, method, params))
			reply = receive[json.RawMessage](m.out)
		})
		var parsed struct{ Result *struct{ IsError bool } }
		if check(json.Unmarshal(reply, &parsed)); parsed.Result == nil || parsed.Result.IsError {
			panic(fmt.Sprintf("%s: %.2000s", method, reply))
		}
		expect(string(reply), texts...)
		return took
	})
}

func (m mcpServer) tool(name, args string, texts ...string) contender {
	return m.call("tools/call", fmt.Sprintf(`{"name":%q,"arguments":%s}`, name, args), texts...)
}

// npmPackage lays out the npm package and its binaries as an installation does, and returns its directory.
func (b *bench) npmPackage() string {
	dir := filepath.Join(b.fresh(), "node_modules/@fencepost/fencepost")
	prepare(".", `binaries=$0-$(node -p 'process.platform + "-" + process.arch'); mkdir -p "$binaries"; ln -s "$1" "$binaries/bin"
		cp -R ../npm/fencepost "$0"; cp "$0/package.json" "$binaries"`, dir, b.bin)
	return dir
}

// node returns the operations of peers/node.js, which it starts when the first is needed.
func (s site) node() func(op string, bytes int) contender {
	node := sync.OnceValue(func() *child {
		prepare("peers", "npm ci --no-audit --no-fund --ignore-scripts")
		c := start(s.command("node", must(filepath.Abs("peers/node.js")), s.npmPackage()))
		s.atEnd(c.finish)
		return c
	})
	return func(op string, bytes int) contender {
		return lazily(func() contender { return node().does(op, bytes) })
	}
}

func (b *bench) properLockfile() peer {
	return peer{"proper-lockfile `lockSync` + release", b.site().node()("lockfile", 0)}
}

func (b *bench) clients() {
	hasNode := b.has("npm's rows", "node", "npm")
	for _, held := range []int{100, 1000} {
		_, s := b.storeWith(b.size(held))
		server, node, beside := s.mcp(), s.node(), " beside "+commas(held)+" leases"
		ping := peer{"MCP's `ping`", server.call("ping", "{}")}
		b.row("MCP's `claim` + `release`"+beside, server.tool("claim", `{"resource":{"kind":"lock","target":"bench"}}`).then(server.tool("release", "{}", `"released":true`)), ping, noTarget)
		b.row("MCP's `status`"+beside, server.tool("status", "{}", "other-0"), s.peer("fencepost status --json"), noTarget)
		b.row("MCP's `history`"+beside, server.tool("history", "{}", "granted"), s.peer("fencepost history --json"), noTarget)
		if hasNode {
			b.row("npm's `acquire` + `release`"+beside, node("acquire", 0), b.properLockfile(), noTarget)
			b.row("npm's `check`"+beside, node("check", 0), peer{"`spawnSync` of `true`", node("spawn", 0)}, noTarget)
		}
	}
	if s := b.site(); hasNode {
		b.row("`version` through npm's launcher", s.does("node "+b.npmPackage()+"/bin/fencepost.js version"), s.peer("node -e 0"), noTarget)
	}
}
