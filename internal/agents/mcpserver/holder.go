package mcpserver

import (
	"cmp"
	"os"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/fencepost/fencepost/internal/agents/holders"
	"github.com/fencepost/fencepost/internal/lease/service"
)

// callerArgs are the arguments in which a call may say who makes it.
type callerArgs struct {
	Holder string `json:"holder,omitempty" jsonschema:"Optional: an id for whoever the claims belong to. If sub-agents share this server, each gives its own, in every call."`
}

func (a callerArgs) aboutCaller() callerArgs { return a }

// A caller is whoever makes a tool call.
type caller struct {
	// holder is the id that its claims belong to, or "" for none.
	holder string
	// agentPID is the client's process, if the holder is that of its hooks.
	agentPID int
	// dir is the absolute path at which its relative paths start. No path may leave the
	// project root, wherever it starts.
	dir string
}

// callerOf says who makes a call, and in which directory it works.
func (s *server) callerOf(req *mcp.CallToolRequest, args callerArgs, stores service.Project) caller {
	conversation, _ := req.Params.Meta["sessionId"].(string) // Codex has one server for all of its terminals.
	if h, hooked := holders.In(stores.Choice.Dir).OfServer(conversation); hooked {
		return caller{holder: h.Part(args.Holder), agentPID: h.PID, dir: s.project.root.Label}
	}
	return caller{holder: cmp.Or(args.Holder, os.Getenv(holders.Variable)), dir: s.project.root.Label}
}
