package hook

import (
	"cmp"
	"encoding/json"

	"github.com/fencepost/fencepost/internal/agents/dialect"
	"github.com/fencepost/fencepost/internal/agents/holders"
	"github.com/fencepost/fencepost/internal/agents/versions"
	"github.com/fencepost/fencepost/internal/storedir"
)

// beforeMCP sets a flag from which the MCP server can tell whose call is coming. It also makes
// relative paths absolute for a subagent in a worktree of its own. That shares its parent's server,
// which would look for them in the parent's working tree.
func (c *call) beforeMCP() error {
	tree := storedir.WorktreeOf(nearestDir(c.Dir))
	if tree.Root != tree.Main && (c.Project == "" || storedir.WorktreeOf(nearestDir(c.Project)).Root != tree.Root) {
		c.answer.Arguments = withAbsolutePaths(c.Arguments, tree.Root)
	}
	return c.entry(c.home).Set(holders.Calling)
}

// afterMCP records what the server's write tool wrote, as for any other edit.
func (c *call) afterMCP() error {
	c.entry(c.home).Clear(holders.Calling)
	var write struct {
		Path    string  `json:"path"`
		Content *string `json:"content"`
	}
	if c.Phase != dialect.AfterTool || json.Unmarshal(c.Arguments, &write) != nil || write.Path == "" || write.Content == nil {
		return nil
	}
	f, err := c.locate(absolute(cmp.Or(storedir.WorktreeOf(nearestDir(c.Dir)).Root, c.Project, c.Dir), write.Path))
	// Agents report a write that the server refused like any other.
	if err != nil || readState(f.key.Label).Digest != versions.Digest([]byte(*write.Content)) {
		return nil
	}
	f.whole = true
	defer c.saveEdit(f)()
	return c.wrote(f)
}

// A jsonObject keeps its values as they were sent, so that a token loses no digits.
type jsonObject map[string]json.RawMessage

// withAbsolutePaths returns an MCP call's arguments with their relative paths starting at root, or
// nil if they have no such path.
func withAbsolutePaths(arguments json.RawMessage, root string) json.RawMessage {
	changed := false
	// Whatever does not have the expected form is left as it is, for the server to refuse.
	makeAbsolute := func(value json.RawMessage, key string) json.RawMessage {
		var fields jsonObject
		var path string
		_ = json.Unmarshal(value, &fields)
		if json.Unmarshal(fields[key], &path) != nil || path == "" || absolute(root, path) == path || key == "target" && string(fields["kind"]) != `"file"` {
			return value
		}
		fields[key], _ = json.Marshal(absolute(root, path))
		value, _ = json.Marshal(fields)
		changed = true
		return value
	}
	var args jsonObject
	if json.Unmarshal(makeAbsolute(arguments, "path"), &args) != nil {
		return nil
	}
	if args["resource"] != nil {
		args["resource"] = makeAbsolute(args["resource"], "target")
	}
	var list []json.RawMessage
	if json.Unmarshal(args["resources"], &list) == nil {
		for i := range list {
			list[i] = makeAbsolute(list[i], "target")
		}
		args["resources"], _ = json.Marshal(list)
	}
	if !changed {
		return nil
	}
	arguments, _ = json.Marshal(args)
	return arguments
}
