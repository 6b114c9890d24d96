package cli

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/fencepost/fencepost/internal/lease/service"
)

// checkValues refuses a flag whose value is one of the verb's own flags. That is what
// `--lock $EMPTY --shared` becomes, and the parser would take it for a lock's name.
func checkValues(cmd *cobra.Command, args []string) error {
	cmd.InitDefaultHelpFlag()
	for i := 0; i+1 < len(args) && args[i] != "--"; i++ {
		if f := flagNamed(cmd, args[i]); f == nil || f.NoOptDefVal != "" {
			continue
		}
		flag, value := args[i], args[i+1]
		if name, _, _ := strings.Cut(value, "="); value == "--" || flagNamed(cmd, name) != nil {
			return fmt.Errorf("%s needs a value, and is followed by %s; if that is the value, write %[1]s=%[2]s", flag, value)
		}
		i++
	}
	return nil
}

// flagNamed returns the flag that a word such as --lock or -f stands for, or nil.
func flagNamed(cmd *cobra.Command, word string) *pflag.Flag {
	if name, isLong := strings.CutPrefix(word, "--"); isLong {
		return cmd.Flag(name)
	} else if len(word) == 2 && word[0] == '-' {
		return cmd.Flags().ShorthandLookup(word[1:])
	}
	return nil
}

// checkStdout refuses a verb that makes something which only its output gives access to, if
// nobody can get that. A verb that only reads loses nothing, and scripts use its status alone.
func checkStdout(cmd *cobra.Command) error {
	switch strings.TrimPrefix(cmd.CommandPath(), cmd.Root().Name()+" ") {
	case "claim":
		if cmd.Flags().Changed("holder") || os.Getenv(service.HolderVariable) != "" {
			return nil // The lease can be renewed and released without its token.
		}
	case "fence create":
	default:
		return nil
	}
	if wasClosed(os.Stdout) {
		return errors.New("stdout is closed, so the result would be lost; to discard it, use >/dev/null")
	}
	return nil
}

// warnOfMillis catches a bare number that was probably meant as seconds, which is how
// flock(1) and sleep(1) read it. Scripts give short TTLs on purpose, and may count on a
// quiet success, so only a person hears of those.
func (a *app) warnOfMillis(f *pflag.Flag) {
	if f.Name == "ttl" && !a.hasReader() {
		return
	}
	if d, ok := f.Value.(*duration); ok && d.bare != "" && *d.value > 0 && *d.value < time.Second {
		a.Warn(fmt.Sprintf("--%s %s means %[2]s milliseconds; write %[2]ss for seconds, or %[2]sms to drop this warning", f.Name, d.bare))
	}
}

// explainWait is called after a refusal. If a --wait with no unit has run out, it points out that
// the number was taken as milliseconds.
func (a *app) explainWait(cmd *cobra.Command, elapsed time.Duration) {
	f := cmd.Flags().Lookup("wait")
	if f == nil {
		return
	}
	d, ok := f.Value.(*duration)
	if !ok || d.bare == "" || *d.value == 0 || elapsed < *d.value {
		return
	}
	meant, inWords := d.bare+"s", d.bare+" seconds"
	if seconds := d.value.Milliseconds(); seconds%60 == 0 {
		meant, inWords = fmt.Sprintf("%dm", seconds/60), fmt.Sprintf("%d minutes", seconds/60)
	}
	a.Warn(fmt.Sprintf("waited %v, since --wait %s is in milliseconds; for %s, write --wait %s", *d.value, d.bare, inWords, meant))
}
