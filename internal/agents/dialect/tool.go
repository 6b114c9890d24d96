package dialect

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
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
	// mcp begins the name of each of Fencepost's own tools.
	mcp string
}

func (t tools) matcher() string {
	return "^(" + strings.Join(slices.Concat(t.write, t.edit, t.read, t.shell), "|") + "|" + t.mcp + ".*)$"
}

// arguments has every agent's spelling of the few arguments that matter.
type arguments struct {
	FilePath     string `json:"file_path"`
	CamelPath    string `json:"filePath"`
	NotebookPath string `json:"notebook_path"`
	Path         string `json:"path"`

	Command   string `json:"command"`
	PatchText string `json:"patchText"`
	Patch     string `json:"patch"`
	Input     string `json:"input"`

	Workdir          string `json:"workdir"`
	DirPath          string `json:"dir_path"`
	WorkingDirectory string `json:"working_directory"`
}

func (t tools) call(name string, input json.RawMessage) (Tool, error) {
	switch {
	case name == "":
		return Tool{}, errors.New("it names no tool")
	case strings.HasPrefix(name, t.mcp):
		return Tool{MCP: true, Arguments: input}, nil
	case !slices.Contains(slices.Concat(t.write, t.edit, t.read, t.shell), name):
		return Tool{}, nil
	}
	args, err := readArguments(input)
	if err != nil {
		return Tool{}, fmt.Errorf("the arguments of %s: %w", name, err)
	}
	path := cmp.Or(args.FilePath, args.CamelPath, args.NotebookPath, args.Path)
	switch {
	case slices.Contains(t.shell, name):
		if args.Command == "" {
			return Tool{}, fmt.Errorf("the call of %s has no command", name)
		}
		dir := cmp.Or(args.Workdir, args.DirPath, args.WorkingDirectory)
		if edits := readPatchCommand(args.Command, dir); len(edits) > 0 {
			return Tool{Edits: edits}, nil
		}
		return Tool{Command: args.Command, CommandDir: dir}, nil
	case slices.Contains(t.read, name):
		return Tool{Reads: path}, nil
	case path != "":
		return Tool{Edits: []Edit{{path, slices.Contains(t.write, name)}}}, nil
	}
	edits := readPatch(cmp.Or(args.PatchText, args.Patch, args.Input, args.Command))
	if len(edits) == 0 {
		return Tool{}, fmt.Errorf("the call of %s names no file", name)
	}
	return Tool{Edits: edits}, nil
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
		dir = beneath(dir, strings.Trim(target, ` "'`))
	}
	delimiter, isPatch := strings.CutPrefix(strings.TrimSpace(first), "apply_patch <<")
	_, last, ended := strings.Cut(patch, "\n*** End Patch")
	if !isPatch || !ended || len(strings.Fields(last)) != 1 || strings.ContainsAny(target+delimiter, ";&|<>$`") {
		return nil
	}
	edits := readPatch(patch)
	for i := range edits {
		edits[i].Path = beneath(dir, edits[i].Path)
	}
	return edits
}

// beneath joins dir and a relative path. It does not clean the result, since link/.. is not the
// directory that holds the link.
func beneath(dir, path string) string {
	if dir == "" || filepath.IsAbs(path) {
		return path
	}
	return dir + "/" + path
}

// readPatch lists the files of a patch in the format of the apply_patch tool, with both
// ends of a move. It reads only the headers, since the agent judges the rest.
//
// Agents trim a line before they look for a header. Within an update, though, a line
// that begins with a space is context, even if it quotes a header.
func readPatch(text string) []Edit {
	var edits []Edit
	index := map[string]int{}
	add := func(path string, whole bool) {
		path = strings.TrimSpace(path)
		if i, seen := index[path]; seen {
			edits[i].Whole = edits[i].Whole || whole
		} else if path != "" {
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
