package mcpserver

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/fencepost/fencepost/internal/sys/buildinfo"
)

// lastCallGrace bounds how long the calls in flight may keep a server, and so its
// claims, once the client has gone. They need that long only if stdout is full.
const lastCallGrace = 5 * time.Second

var errEnding = errors.New("the server is shutting down, and its claims end with it")

// A server holds what the tools share.
type server struct {
	project *project
	// owner is the name that was configured, or "".
	owner string
	// suffix tells this server from others, also where containers repeat a pid.
	suffix string
	// client is what the latest initialize called the client, or nil.
	client atomic.Pointer[mcp.Implementation]
	calls  *calls
	grants grants
	// ending is done once no more calls will come.
	ending context.Context
}

// serve answers one client until in or ctx ends, and then ends its claims.
func serve(ctx context.Context, p *project, owner string, in io.Reader, out io.Writer) (err error) {
	defer func() { err = errors.Join(err, p.close()) }()
	conn := newConnection(ctx, in, out)
	s := &server{project: p, owner: owner, suffix: fmt.Sprintf("%d-%04x", os.Getpid(), rand.N(1<<16)), calls: conn.calls, ending: conn.ending}

	greeting := mcp.InitializeResult{
		ServerInfo:   &mcp.Implementation{Name: "fencepost", Title: "Fencepost", Version: buildinfo.Read().Version},
		Instructions: instructions + "\nThe project root is " + quote(p.root.Label) + ".",
		// The default promises logging and changes to the list of tools.
		Capabilities: &mcp.ServerCapabilities{Tools: &mcp.ToolCapabilities{}},
	}
	sdk := mcp.NewServer(greeting.ServerInfo, &mcp.ServerOptions{Instructions: greeting.Instructions, Capabilities: greeting.Capabilities})
	sdk.AddReceivingMiddleware(s.answerEveryInitialize(greeting))
	if err := s.addTools(sdk); err != nil {
		return err
	}
	session, err := sdk.Connect(context.WithoutCancel(ctx), conn, nil)
	if err != nil {
		return err
	}
	done := make(chan error, 2)
	go func() { done <- session.Wait() }()
	context.AfterFunc(conn.ending, func() { time.AfterFunc(lastCallGrace, func() { done <- nil }) })
	return <-done
}

// ownerOf returns the name under which a call claims.
func (s *server) ownerOf(req *mcp.CallToolRequest) string {
	if s.owner != "" {
		return s.owner
	}
	var client string
	if info := cmp.Or(s.client.Load(), req.ClientInfo()); info != nil {
		client = info.Name
	}
	return fmt.Sprintf("%.64s-%s", cmp.Or(client, "agent"), s.suffix)
}

const (
	methodInitialize = "initialize"

	// Versions of MCP are dates, so they compare as strings.
	lastVersionWithBatches   = "2025-03-26"
	lastVersionWithHandshake = "2025-11-25"
)

// agreedVersion is the answer to a client that asks for a version in initialize.
func agreedVersion(asked string) string {
	if slices.Contains(mcp.SupportedProtocolVersions(), asked) {
		return min(asked, lastVersionWithHandshake)
	}
	return lastVersionWithHandshake
}

func asksForBatches(initializeParams json.RawMessage) bool {
	var params struct{ ProtocolVersion string }
	return json.Unmarshal(initializeParams, &params) == nil && agreedVersion(params.ProtocolVersion) <= lastVersionWithBatches
}

// answerEveryInitialize answers each initialize request with greeting. The SDK would refuse one
// that follows server/discover or another initialize, and clients send both. The server keeps its
// claims.
func (s *server) answerEveryInitialize(greeting mcp.InitializeResult) mcp.Middleware {
	return func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
			// The SDK must see the request, since it takes no calls before the first.
			result, err := next(ctx, method, req)
			params, ok := req.GetParams().(*mcp.InitializeParams)
			if !ok || params == nil {
				return result, err
			}
			s.client.Store(params.ClientInfo)
			// opencode cancels every call as soon as it has read the answer.
			if params.ClientInfo != nil && params.ClientInfo.Name == "opencode" {
				s.calls.handovers.clientKeepsAnswers()
			}
			answer := greeting
			answer.ProtocolVersion = agreedVersion(params.ProtocolVersion)
			return &answer, nil
		}
	}
}
