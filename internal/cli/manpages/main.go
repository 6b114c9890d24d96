// Command manpages turns the help texts of fencepost and fencepost-server into manual pages, or
// into the command reference. scripts/dist.sh and `make docs` run it; it is not part of any
// command that is shipped.
//
//	go run ./internal/cli/manpages DIR VERSION DATE
//	go run ./internal/cli/manpages -reference docs/cli.md
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/fencepost/fencepost/internal/agents/mcpserver"
	"github.com/fencepost/fencepost/internal/cli"
)

func main() {
	var err error
	switch args := os.Args[1:]; {
	case len(args) == 2 && args[0] == "-reference":
		err = os.WriteFile(args[1], []byte(reference()), 0o644)
	case len(args) == 3:
		m := manual{dir: args[0], version: args[1], date: args[2]}
		err = errors.Join(m.write(cli.Tree()), m.write(mcpserver.Command()))
	default:
		fmt.Fprintln(os.Stderr, "usage: manpages DIR VERSION DATE | manpages -reference FILE")
		os.Exit(2)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "manpages:", err)
		os.Exit(1)
	}
}

type manual struct{ dir, version, date string }

// write writes the pages of cmd and of all verbs beneath it.
func (m manual) write(cmd *cobra.Command) error {
	if err := os.MkdirAll(m.dir, 0o755); err != nil {
		return err
	}
	for _, verb := range verbsOf(cmd) {
		if err := m.write(verb); err != nil {
			return err
		}
	}
	return os.WriteFile(filepath.Join(m.dir, pageName(cmd)+".1"), []byte(m.page(cmd)), 0o644)
}

func verbsOf(cmd *cobra.Command) (verbs []*cobra.Command) {
	for _, verb := range cmd.Commands() {
		if verb.IsAvailableCommand() {
			verbs = append(verbs, verb)
		}
	}
	return verbs
}

func pageName(cmd *cobra.Command) string { return strings.ReplaceAll(cmd.CommandPath(), " ", "-") }

// page writes roff itself. cobra's generator goes through Markdown, which would take the
// brackets, stars and underscores of the help text for markup.
func (m manual) page(cmd *cobra.Command) string {
	var p strings.Builder
	fmt.Fprintf(&p, ".TH %q 1 %q %q \"Fencepost Manual\"\n.nh\n.ad l\n", strings.ToUpper(pageName(cmd)), m.date, "fencepost "+m.version)
	fmt.Fprintf(&p, ".SH NAME\n%s \\- %s\n", literal(pageName(cmd)), literal(cmd.Short))
	usage, verbs := cmd.UseLine(), verbsOf(cmd)
	if len(verbs) > 0 {
		usage = cmd.CommandPath() + " COMMAND"
	}
	fmt.Fprintf(&p, ".SH SYNOPSIS\n%s\n", literal(usage))
	if cmd.Long != "" {
		p.WriteString(".SH DESCRIPTION\n" + paragraphs(cmd.Long))
	}
	if len(verbs) > 0 {
		p.WriteString(".SH COMMANDS\n")
	}
	for _, verb := range verbs {
		fmt.Fprintf(&p, ".TP\n.BR %s (1)\n%s\n", literal(pageName(verb)), literal(verb.Short))
	}
	p.WriteString(options("OPTIONS", cmd.NonInheritedFlags()) + options("GLOBAL OPTIONS", cmd.InheritedFlags()))
	if cmd.Example != "" {
		fmt.Fprintf(&p, ".SH EXAMPLES\n.EX\n%s\n.EE\n", literal(cmd.Example))
	}
	if cmd.HasParent() {
		fmt.Fprintf(&p, ".SH SEE ALSO\n.BR %s (1)\n", literal(pageName(cmd.Parent())))
	}
	return p.String()
}

// paragraphs keeps the lines of a paragraph that has an indented one.
func paragraphs(text string) string {
	var blocks []string
	for block := range strings.SplitSeq(text, "\n\n") {
		if strings.Contains("\n"+block, "\n ") {
			blocks = append(blocks, ".nf\n"+literal(block)+"\n.fi\n")
		} else {
			blocks = append(blocks, literal(block)+"\n")
		}
	}
	return strings.Join(blocks, ".PP\n")
}

func options(heading string, flags *pflag.FlagSet) string {
	if !flags.HasAvailableFlags() {
		return ""
	}
	text := ".SH " + heading + "\n"
	for _, o := range optionsOf(flags) {
		var value string
		if o.value != "" {
			value = ` \fI` + literal(o.value) + `\fR`
		}
		text += fmt.Sprintf(".TP\n\\fB%s\\fR%s\n%s\n", literal(o.name), value, literal(o.usage))
	}
	return text
}

// An option is a flag as --help shows it.
type option struct{ name, value, usage string }

func optionsOf(flags *pflag.FlagSet) (list []option) {
	flags.VisitAll(func(f *pflag.Flag) {
		if f.Hidden {
			return
		}
		o := option{name: "--" + f.Name}
		if f.Shorthand != "" {
			o.name = "-" + f.Shorthand + ", " + o.name
		}
		o.value, o.usage = pflag.UnquoteUsage(f)
		if !slices.Contains([]string{"", "0", "false", "[]"}, f.DefValue) {
			o.usage += " (default " + f.DefValue + ")"
		}
		list = append(list, o)
	})
	return list
}

// literal makes roff print text as it is, so that an example can be pasted into a shell.
func literal(text string) string {
	text = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`, "~", `\(ti`, "^", `\(ha`, "\n.", "\n\\&.").Replace(text)
	if strings.HasPrefix(text, ".") {
		return `\&` + text
	}
	return text
}
