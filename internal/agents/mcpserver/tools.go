package mcpserver

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"reflect"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/fencepost/fencepost/internal/lease/resolve"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/termtext"
)

// Some clients show a model only the first 512 characters, so those stand alone.
const instructions = `Other agents work in this project while you do. Fencepost keeps you from overwriting each other:
1. claim the files or directories you are about to change (or a named lock, such as "db:migrations"), and keep the token.
2. Read the files after the claim, then change them with write, which refuses a token that is no longer current.
3. release the token as soon as you are done.
If a claim is refused, leave those files alone: wait with waitMs, or do other work. Never use another agent's token.
A claim expires after 10 minutes unless you renew it. If you change a claimed resource with another tool, call assert just before.`

const (
	maxResources    = resolve.MaxResources
	resourceExample = `{"kind":"file","target":"src/app.ts"}`
)

// These are milliseconds, each with the range and default that schemaFor gives it.
type (
	claimTTL    int64
	claimWait   int64
	renewalTTL  int64
	historySpan int64
)

// These too get their ranges from schemaFor.
type (
	slotCount  int
	eventCount int
)

func millis[T ~int64](n T) time.Duration { return time.Duration(n) * time.Millisecond }

type resourceArg struct {
	Kind   rules.Kind `json:"kind" jsonschema:"file: a file, or a directory with everything under it. lock: a name that the agents agree on, for anything else."`
	Target string     `json:"target" jsonschema:"For a file, its path from the project root; it need not exist, and cannot be a glob. For a lock, its name, such as db:migrations."`
}

func (s *server) addTools(sdk *mcp.Server) error {
	// The hints tell a client which calls to confirm. Ending a claim cannot be undone.
	hints := func(readOnly, destructive, idempotent bool) *mcp.ToolAnnotations {
		return &mcp.ToolAnnotations{ReadOnlyHint: readOnly, DestructiveHint: &destructive, IdempotentHint: idempotent, OpenWorldHint: new(false)}
	}
	const readOnly, destructive, idempotent = true, true, true
	return errors.Join(
		addTool(s, sdk, s.claim, &mcp.Tool{
			Name: "claim", Title: "Claim files or a lock", Annotations: hints(!readOnly, !destructive, !idempotent),
			Description: "Call this before you change files, or use anything else that other agents share. " +
				"It gives you sole use of the resources until the claim expires, and returns the token that the other tools take. " +
				"Name all that you need in one call: you get all of it or none. " +
				"If someone else holds any of it, the call fails and says who and for how long; set waitMs to wait your turn instead. " +
				"Read the files after you have the claim, since they may have changed until then.",
		}),
		addTool(s, sdk, s.assert, &mcp.Tool{
			Name: "assert", Title: "Check a token", Annotations: hints(readOnly, !destructive, idempotent),
			Description: "Call this just before you change a claimed resource by any means other than write, such as your own edit tool or a shell command. " +
				"It says whether the token is still current. If authorized is false, stop and follow the note. " +
				"It does not extend the claim, and write does not need it.",
		}),
		addTool(s, sdk, s.renew, &mcp.Tool{
			Name: "renew", Title: "Extend a claim", Annotations: hints(!readOnly, !destructive, !idempotent),
			Description: "Call this during long work, and before a slow step: nothing else extends a claim. " +
				"It restarts the claim's time, and the token stays the same. Given only a holder, it renews all of that holder's claims. " +
				"It fails if the claim has ended, as when it expired and someone else took the resource.",
		}),
		addTool(s, sdk, s.release, &mcp.Tool{
			Name: "release", Title: "Release a claim", Annotations: hints(!readOnly, destructive, idempotent),
			Description: "Call this as soon as you are done, or give up, so that other agents can go on. Wait for your writes to return first. " +
				"With a token it ends that whole claim, for all of its resources, and the token is refused from then on. " +
				"With no arguments it ends all of your claims, also those of sub-agents that gave no holder. " +
				"If the claim has already ended, nothing changes and released is false.",
		}),
		addTool(s, sdk, s.write, &mcp.Tool{
			Name: "write", Title: "Write a claimed file", Annotations: hints(!readOnly, destructive, idempotent),
			Description: "Call this to create a file that you have claimed, or to replace all of its content. " +
				"Unlike other ways to edit, it cannot overwrite the work of an agent who took over after your claim ended: it fails and changes nothing. " +
				"The token must be for the file or a directory above it; a lock covers no file. " +
				"Missing directories are created. Paths outside the project root, or in .git, are refused.",
		}),
		addTool(s, sdk, s.status, &mcp.Tool{
			Name: "status", Title: "List the claims", Annotations: hints(readOnly, !destructive, idempotent),
			Description: "Call this to choose work that nobody else is doing, or to see who is in your way. " +
				"It lists every claimed resource in the project, or those that you ask about, with its holder, reason, time left and waiters. " +
				"The tokens in it are for their holders only, and a resource that is not listed is not yours until you claim it.",
		}),
		addTool(s, sdk, s.history, &mcp.Tool{
			Name: "history", Title: "List past claims", Annotations: hints(readOnly, !destructive, idempotent),
			Description: "Call this to learn who had a file before you, as when claim says that its last holder did not finish. " +
				"It lists who was granted what and why, what they wrote with write, and how each claim ended. " +
				"Old events are dropped, and edits made with other tools are not in it.",
		}),
		addTool(s, sdk, s.changes, &mcp.Tool{
			Name: "changes", Title: "List uncommitted edits", Annotations: hints(readOnly, !destructive, idempotent),
			Description: "Call this before you commit or discard changes, to learn which are yours and which are other agents'. " +
				"It lists who has which uncommitted edits, in every worktree, also after that agent has gone. A person's edits are not in it.",
		}),
		addTool(s, sdk, s.restore, &mcp.Tool{
			Name: "restore", Title: "Bring back a saved version", Annotations: hints(!readOnly, destructive, !idempotent),
			Description: "Call this when an edit was destroyed, as by a script or by git. " +
				"It brings back the file's newest saved version that differs both from the file and from git's HEAD, and first saves what it replaces. " +
				"It needs no claim. If someone else holds the file, it restores only that holder's own version.",
		}),
	)
}

// A call is one use of a tool.
type call struct {
	*mcp.CallToolRequest
	caller
	stores service.Project
	// resources are those that its arguments name.
	resources []service.Resource
}

// commonArgs are the arguments that mean the same to each tool which has them.
type commonArgs struct {
	// holder is who the caller says that it is.
	holder string
	// token is nil if the call gives none.
	token     *service.Token
	resources []resourceArg
	// ignoresUnknown is for a tool that needs no argument, for which some clients invent one.
	ignoresUnknown bool
}

type toolArgs interface{ common() commonArgs }

// beginCall does what comes before every tool.
func (s *server) beginCall(req *mcp.CallToolRequest, args commonArgs) (call, error) {
	s.calls.handovers.beforeCall(*cmp.Or(args.token, new(service.Token)))
	stores, err := s.project.stores()
	if err != nil {
		return call{}, err
	}
	resources, err := s.project.resources(args.resources)
	return call{req, callerOf(req, args.holder, stores), stores, resources}, err
}

// addTool offers a function as a tool, with the schemas of its argument and its result.
func addTool[In toolArgs, Out any](s *server, sdk *mcp.Server, do func(context.Context, call, In) (Out, error), tool *mcp.Tool) error {
	input, err := schemaFor[In](!(*new(In)).common().ignoresUnknown)
	if err != nil {
		return err
	}
	if tool.OutputSchema, err = schemaFor[Out](false); err != nil {
		return err
	}
	tool.InputSchema = input
	answer := func(ctx context.Context, req *mcp.CallToolRequest) ([]byte, error) {
		var in In
		if err := decodeArguments(req.Params.Arguments, input, &in); err != nil {
			return nil, err
		}
		c, err := s.beginCall(req, in.common())
		if err != nil {
			return nil, err
		}
		out, err := do(ctx, c, in)
		if err != nil {
			return nil, err
		}
		var text bytes.Buffer
		encoder := json.NewEncoder(&text)
		encoder.SetEscapeHTML(false)
		err = encoder.Encode(out)
		return bytes.TrimSpace(text.Bytes()), err
	}
	sdk.AddTool(tool, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		result, err := answer(ctx, req)
		if err != nil {
			return &mcp.CallToolResult{IsError: true, Content: []mcp.Content{&mcp.TextContent{Text: termtext.Cut(explain(err))}}}, nil
		}
		return &mcp.CallToolResult{StructuredContent: json.RawMessage(result), Content: []mcp.Content{&mcp.TextContent{Text: string(result)}}}, nil
	})
	return nil
}

// schemaFor keeps to the part of JSON Schema that every model's API takes: one
// type a value, and no references or alternatives. Unless it is closed, the schema allows
// other keys, such as those that a result may gain.
func schemaFor[T any](closed bool) (*jsonschema.Schema, error) {
	const minTTL, week = 10.0, 7 * 24 * 60 * 60 * 1000.0
	schema, err := jsonschema.For[T](&jsonschema.ForOptions{TypeSchemas: map[reflect.Type]*jsonschema.Schema{
		reflect.TypeFor[rules.Kind]():    {Type: "string", Enum: []any{string(rules.KindFile), string(rules.KindLock)}},
		reflect.TypeFor[service.Token](): {Type: "integer", Minimum: new(0.0)},
		reflect.TypeFor[time.Time]():     {Type: "string"},
		reflect.TypeFor[claimTTL]():      {Type: "integer", Minimum: new(minTTL), Maximum: new(week), Default: []byte("600000")},
		reflect.TypeFor[renewalTTL]():    {Type: "integer", Minimum: new(minTTL), Maximum: new(week)},
		reflect.TypeFor[claimWait]():     {Type: "integer", Minimum: new(0.0), Maximum: new(week), Default: []byte("0")},
		reflect.TypeFor[slotCount]():     {Type: "integer", Minimum: new(1.0), Maximum: new(1000.0)},
		reflect.TypeFor[historySpan]():   {Type: "integer", Minimum: new(1.0), Maximum: new(52 * week)},
		reflect.TypeFor[eventCount]():    {Type: "integer", Minimum: new(1.0), Maximum: new(1000.0), Default: []byte("50")},
	}})
	if err == nil {
		simplify(schema, closed)
	}
	return schema, err
}

func simplify(schema *jsonschema.Schema, closed bool) {
	// A list or a pointer has the types null and its own.
	if n := len(schema.Types); n > 0 {
		schema.Type, schema.Types = schema.Types[n-1], nil
	}
	if schema.Items != nil {
		simplify(schema.Items, closed)
	}
	for _, property := range schema.Properties {
		simplify(property, closed)
	}
	if !closed {
		schema.AdditionalProperties = nil
	}
}
