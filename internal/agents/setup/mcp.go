package setup

import (
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// serverName is the key of the MCP server's entry, and so part of its tools' names.
const serverName = "fencepost"

// A serverEntry returns the JSON of an agent's entry for a command line.
type serverEntry func(argv []string) string

func stdioEntry(kind string, args ...string) serverEntry {
	return func(argv []string) string {
		all := append(append([]string{}, argv[1:]...), args...)
		if kind == "" && len(all) == 0 {
			all = nil
		}
		return compactJSON(struct {
			Type    string   `json:"type,omitempty"`
			Command string   `json:"command"`
			Args    []string `json:"args,omitzero"`
		}{kind, argv[0], all})
	}
}

func opencodeEntry(argv []string) string {
	return `{"type":"local","command":` + compactJSON(argv) + `}`
}

// wrote reports whether n is an entry as init writes it, for any project.
func (entry serverEntry) wrote(n node) bool {
	var args []string
	for _, arg := range append(n.member("args").children(), n.member("command").children()...) {
		args = append(args, arg.text())
	}
	return n.is(entry(serverAmong(args)))
}

// serverInJSON lists the MCP server in the object under key. An entry that the user has
// written or changed is the user's: it is neither replaced nor removed.
func serverInJSON(key string, entry serverEntry) editor {
	return func(g goal, text string) (string, error) {
		return editJSON(text, func(root node) error {
			wanted, servers := entry(g.launcher.server()), root.member(key)
			if old := servers.member(serverName); entry.wrote(old) && (g.mode == removed || !old.is(wanted)) {
				if servers.removeWhere(func(n node) bool { return n.value == old.value }) && g.mode == removed {
					root.remove(servers)
				}
			}
			if g.mode == removed {
				return nil
			}
			servers, err := root.ensure(key, "{}")
			if err == nil && servers.member(serverName).value == nil {
				servers.add(serverName, wanted)
			}
			return err
		})
	}
}

const (
	// sharedServers is read by Claude Code and by Copilot.
	sharedServers = ".mcp.json"
	// copilotServers is read by Copilot only if there is no sharedServers.
	copilotServers = ".github/mcp.json"
)

// sharedServer is the editor for those two. Copilot also takes a file that lists servers at its top.
func sharedServer(g goal, text string) (string, error) {
	root := parsed(text)
	isServer := func(n node) bool { return n.member("command").value != nil || n.member("url").value != nil }
	if g.mode != removed && root.member("mcpServers").value == nil && slices.ContainsFunc(root.children(), isServer) {
		return "", errors.New(`it lists servers outside "mcpServers", and adding that key would hide them; move them under it`)
	}
	return serverInJSON("mcpServers", stdioEntry("stdio"))(g, text)
}

// hidesServers reports whether a sharedServers of init's making would hide the user's copilotServers.
func hidesServers(tree string) bool {
	path := filepath.Join(tree, sharedServers)
	text := textOf(path)
	rest, err := editor(sharedServer).undo(text)
	return exists(filepath.Join(tree, copilotServers)) && (!exists(path) || err == nil && rest == "" && text != "")
}

// codexTable names a variable, since Codex gives a server no others.
func codexTable(argv []string) string {
	table := "[mcp_servers.fencepost]\ncommand = " + compactJSON(argv[0]) + "\n"
	if len(argv) > 1 {
		table += "args = " + compactJSON(argv[1:]) + "\n"
	}
	return table + `env_vars = ["FENCEPOST_STORE"]` + "\n"
}

// serverInTOML is serverInJSON for Codex. No TOML library keeps comments, so it appends
// a block of text, and has a parser confirm that the rest means what it did.
func serverInTOML(g goal, text string) (result string, err error) {
	ours := block{"server", codexTable(g.launcher.server())}
	others, entry, err := parseTOML(text)
	if err != nil {
		return "", err
	}
	var old struct {
		Servers struct{ Fencepost struct{ Args []string } } `toml:"mcp_servers"`
	}
	_ = toml.Unmarshal([]byte(text), &old) // an entry of another form is the user's
	_, unchanged, _ := parseTOML(codexTable(serverAmong(old.Servers.Fencepost.Args)))
	_, wanted, _ := parseTOML(ours.lines)
	switch {
	case entry != nil && !reflect.DeepEqual(entry, unchanged):
		return text, nil
	case g.mode == removed:
		result, err = ours.cut(text)
	case reflect.DeepEqual(entry, wanted), entry != nil && !strings.Contains(text, ours.startMark()):
		return text, nil
	default:
		result, err = ours.put(text, len(text), newlineOf(text))
	}
	if err != nil || result == text {
		return result, err
	}
	after, _, err := parseTOML(result)
	if err != nil || !reflect.DeepEqual(others, after) {
		return "", errors.New("changing [mcp_servers.fencepost] in it would change its other settings")
	}
	return result, nil
}

// parseTOML returns a config's settings without the server's entry, and that entry or nil.
func parseTOML(text string) (others map[string]any, entry any, err error) {
	others = map[string]any{}
	if err := toml.Unmarshal([]byte(text), &others); err != nil {
		cause := strings.TrimPrefix(err.Error(), "toml: ")
		if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, column := syntax.Position()
			cause = fmt.Sprintf("line %d, column %d: %s", line, column, cause)
		}
		return nil, nil, fmt.Errorf("it is not valid TOML: %s", cause)
	}
	if servers, ok := others["mcp_servers"].(map[string]any); ok {
		entry = servers[serverName]
		delete(servers, serverName)
		if len(servers) == 0 {
			delete(others, "mcp_servers")
		}
	}
	return others, entry, nil
}
