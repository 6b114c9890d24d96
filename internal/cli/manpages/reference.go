package main

import (
	_ "embed"
	"fmt"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/fencepost/fencepost/internal/agents/mcpserver"
	"github.com/fencepost/fencepost/internal/cli"
)

// transcripts shows the commands at work, each under the heading that it has in the reference.
// A test plays the reference from top to bottom in one directory, so a transcript can rely on
// those before it.
//
//go:embed transcripts.md
var transcripts string

const referenceHead = "# Commands\n\n" +
	"`make docs` generates this page from the commands' `--help`. Its transcripts run as a test, in order.\n"

// reference returns the text of docs/cli.md.
func reference() string {
	server := mcpserver.Command()
	server.InitDefaultVersionFlag()
	return referenceHead + section(cli.Tree()) + section(server)
}

// section describes cmd and all verbs beneath it. A command that only groups verbs, and has
// no description of its own, gets no heading.
func section(cmd *cobra.Command) string {
	var blocks []string
	verbs := verbsOf(cmd)
	if len(verbs) == 0 || cmd.Long != "" {
		heading := "## " + cmd.CommandPath()
		blocks = append(blocks, heading)
		if len(verbs) == 0 {
			blocks = append(blocks, "`"+cmd.UseLine()+"`")
		}
		blocks = append(blocks, description(cmd)...)
		if list := flagList(cmd.NonInheritedFlags()); list != "" {
			blocks = append(blocks, list)
		}
		if _, rest, ok := strings.Cut(transcripts, heading+"\n"); ok {
			shown, _, _ := strings.Cut(rest, "\n## ")
			blocks = append(blocks, strings.TrimSpace(shown))
		}
	}
	var text strings.Builder
	for _, block := range blocks {
		text.WriteString("\n" + block + "\n")
	}
	for _, verb := range verbs {
		text.WriteString(section(verb))
	}
	return text.String()
}

// description returns the paragraphs of a command's help. Indented lines keep their layout.
func description(cmd *cobra.Command) (blocks []string) {
	if cmd.Long == "" {
		return []string{cmd.Short + "."}
	}
	for block := range strings.SplitSeq(cmd.Long, "\n\n") {
		if strings.Contains("\n"+block, "\n ") {
			blocks = append(blocks, "```text\n"+block+"\n```")
		} else {
			blocks = append(blocks, markCode(block))
		}
	}
	return blocks
}

func flagList(flags *pflag.FlagSet) string {
	var items []string
	for _, o := range optionsOf(flags) {
		items = append(items, fmt.Sprintf("- `%s`: %s", strings.TrimSpace(o.name+" "+o.value), markCode(o.usage)))
	}
	return strings.Join(items, "\n")
}

// code matches the flags, variables and paths in a help text. Markdown would take some of their
// characters for markup.
var code = regexp.MustCompile(`--[a-z][a-z0-9-]*(=false)?|\$?\b[A-Z]+_[A-Z_]+|\$\$|\$[a-z]+|</dev/null|~/|\bfencepost_run_`)

func markCode(text string) string { return code.ReplaceAllString(text, "`$0`") }
