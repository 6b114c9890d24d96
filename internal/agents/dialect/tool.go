package dialect

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/fencepost/fencepost/internal/agents/repo"
)

// A Tool is what a call does, so far as it concerns claims. It is zero for most tools.
type Tool struct {
	Edits []Edit
	// Reads is the file that the call shows to the model.
	Reads string
	// Command is the text given to a shell, and CommandDir, if set, where that starts.
	Command, CommandDir string
	// MCP marks a call to Fencepost's own server, which has these Arguments.
	MCP       bool
	Arguments json.RawMessage
}

// An Edit is a change to one file.
type Edit struct {
	Path string
	// Whole says that nothing of the present content is kept.
	Whole bool
}

// tools lists an agent's names for each kind of tool.
type tools struct {
	write, edit, read, shell []string
	// editor reads, writes or edits, as its argument "command" says.
	editor []string
	// mayRun gives a shell text in only some of its calls.
	mayRun []string
	// leave leaves a worktree, and can remove it.
	leave []string
	// mcp begins the name of each of Fencepost's own tools.
	mcp string

	// locate finds a tool's file. locateOld, if set, does so for an edit of text that must be there.
	locate, locateOld locator
}

func (t tools) names() []string {
	return slices.Concat(t.write, t.edit, t.read, t.shell, t.editor, t.mayRun, t.leave)
}

func (t tools) matcher() string { return "^(" + strings.Join(t.names(), "|") + "|" + t.mcp + ".*)$" }

// arguments has every agent's spelling of the few arguments that matter.
type arguments struct {
	FilePath     string `json:"file_path"`
	CamelPath    string `json:"filePath"`
	NotebookPath string `json:"notebook_path"`
	Path         string `json:"path"`
	Old          string `json:"old_string"`

	Command   string `json:"command"`
	PatchText string `json:"patchText"`
	Patch     string `json:"patch"`
	Input     string `json:"input"`

	Workdir          string `json:"workdir"`
	DirPath          string `json:"dir_path"`
	WorkingDirectory string `json:"working_directory"`

	Action  string `json:"action"`
	Discard bool   `json:"discard_changes"`
}

// call reads a call that an agent makes in dir.
func (t tools) call(dir, name string, input json.RawMessage) (Tool, error) {
	switch {
	case name == "":
		return Tool{}, errors.New("it names no tool")
	case strings.HasPrefix(name, t.mcp):
		return Tool{MCP: true, Arguments: input}, nil
	case !slices.Contains(t.names(), name):
		return Tool{}, nil
	}
	args, err := readArguments(input)
	if err != nil {
		return Tool{}, fmt.Errorf("the arguments of %s: %w", name, err)
	}
	is := func(names []string) bool { return slices.Contains(names, name) }
	path := cmp.Or(args.FilePath, args.CamelPath, args.NotebookPath, args.Path)
	switch {
	case is(t.shell) && args.Command == "":
		return Tool{}, fmt.Errorf("the call of %s has no command", name)
	case is(t.shell) || is(t.mayRun):
		return args.shellCall(dir), nil
	case is(t.leave):
		return args.leaveCall(dir), nil
	case path != "" && args.Old != "" && is(t.edit) && t.locateOld != nil:
		path = t.locateOld(dir, path)
	case path != "":
		path = t.locate(dir, path)
	}
	switch {
	case is(t.read) || is(t.editor) && args.Command == "view":
		return Tool{Reads: path}, nil
	case path != "":
		return Tool{Edits: []Edit{{path, is(t.write) || is(t.editor) && args.Command == "create"}}}, nil
	}
	edits := readPatch(cmp.Or(args.PatchText, args.Patch, args.Input, args.Command), dir)
	if len(edits) == 0 {
		return Tool{}, fmt.Errorf("the call of %s names no file", name)
	}
	return Tool{Edits: edits}, nil
}

func (args arguments) shellCall(dir string) Tool {
	// Input for a running shell spells out its keys.
	call := Tool{Command: cmp.Or(args.Command, strings.ReplaceAll(args.Input, "{enter}", "\n"))}
	if named := cmp.Or(args.Workdir, args.DirPath, args.WorkingDirectory); named != "" {
		call.CommandDir = cleaned(dir, named)
	}
	if edits := readPatchCommand(call.Command, cmp.Or(call.CommandDir, dir)); len(edits) > 0 {
		return Tool{Edits: edits}
	}
	return call
}

// leaveCall gives the command that does the same harm. Unless it is told to discard changes, the
// tool removes no worktree that has any.
func (args arguments) leaveCall(dir string) Tool {
	if args.Action != "remove" || !args.Discard {
		return Tool{}
	}
	return Tool{Command: "git worktree remove --force .", CommandDir: repo.Around(dir).Root}
}

// readArguments accepts an object, an object's text in a string, or a bare patch in a string.
func readArguments(input json.RawMessage) (args arguments, err error) {
	if len(input) > 0 && input[0] == '"' {
		var text string
		if err := json.Unmarshal(input, &text); err != nil {
			return args, err
		}
		if !strings.HasPrefix(strings.TrimSpace(text), "{") {
			return arguments{Patch: text}, nil
		}
		input = []byte(text)
	}
	err = json.Unmarshal(input, &args)
	return args, err
}

// readPatchCommand is readPatch for a shell command that starts in dir, and is nothing but
// `[cd DIR &&] apply_patch <<EOF` with a patch. Codex applies that as it does its tool's.
func readPatchCommand(command, dir string) []Edit {
	first, patch, _ := strings.Cut(strings.TrimSpace(command), "\n")
	target := ""
	if rest, ok := strings.CutPrefix(first, "cd "); ok {
		target, first, _ = strings.Cut(rest, "&&")
		dir = cleaned(dir, strings.Trim(target, ` "'`))
	}
	delimiter, isPatch := strings.CutPrefix(strings.TrimSpace(first), "apply_patch <<")
	_, last, ended := strings.Cut(patch, "\n*** End Patch")
	if !isPatch || !ended || len(strings.Fields(last)) != 1 || strings.ContainsAny(target+delimiter, ";&|<>$`") {
		return nil
	}
	return readPatch(patch, dir)
}

// readPatch lists the files of a patch in the format of the apply_patch tool, with both
// ends of a move. It reads only the headers, since the agent judges the rest.
//
// Agents trim a line before they look for a header. Within an update, though, a line
// that begins with a space is context, even if it quotes a header.
func readPatch(text, dir string) []Edit {
	var edits []Edit
	index := map[string]int{}
	add := func(path string, whole bool) {
		if path = strings.TrimSpace(path); path == "" {
			return
		}
		path = cleaned(dir, path)
		if i, seen := index[path]; seen {
			edits[i].Whole = edits[i].Whole || whole
		} else {
			index[path] = len(edits)
			edits = append(edits, Edit{path, whole})
		}
	}
	updating := false
	for line := range strings.Lines(text) {
		if updating && line[0] == ' ' {
			continue
		}
		header, path, _ := strings.Cut(strings.TrimSpace(line), ":")
		switch header {
		case "*** Update File":
			add(path, false)
			updating = true
		case "*** Add File", "*** Delete File":
			add(path, true)
			updating = false
		case "*** Move to":
			add(path, true)
		}
	}
	return edits
}
