//go:build unix

package childproc

import (
	"path/filepath"
	"regexp"
	"strings"
	"sync"
)

// helpers are the daemons that tools start for their own later use. None of them does a
// part of the job that started it. Each pattern matches the start of a command line whose
// program has no directory. The clients of these daemons must not match, since they do work.
var helpers = []string{
	`(gpg-agent|dirmngr|keyboxd|scdaemon|tpm2daemon)( |$)`,
	`ssh-agent( |$)`,
	// ssh's control master, as it names itself or as it is started by hand, and its way through a jump host.
	`ssh: .* \[mux\]`,
	`ssh ` + sshOptions + `-\w*(M\w*( ` + sshOptions + `-\w*)?N|N\w*( ` + sshOptions + `-\w*)?M)\w* `,
	`ssh ` + sshOptions + `-W \[`,
	`git[ -](credential-cache--daemon|fsmonitor--daemon)( |$)`,
	`git[ -](gc|maintenance run) (.* )?--(auto|detach)( |$)`,
	`java .* (org\.gradle\.launcher\.daemon\.bootstrap\.GradleDaemon|org\.jetbrains\.kotlin\.daemon\.KotlinCompileDaemon)( |$)`,
	`bazel\(.*\) `,
	`sccache$`,
	`adb (.* )?fork-server server( |$)`,
	`(dotnet .*/)?VBCSCompiler(\.dll)? -pipename:`,
	`dotnet .*/(MSBuild\.dll .*/nodemode:|rzc\.dll server )`,
}

// sshOptions matches what can come before ssh's destination, and so is no part of a remote command.
const sshOptions = `(-\S+ |-\w*[bcEeFiJlopSLRD] \S+ )*`

var helperPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(` + strings.Join(helpers, `|`) + `)`)
})

// isHelper reports whether args is the command line of one of the helpers.
func isHelper(args []string) bool {
	if len(args) == 0 {
		return false
	}
	program := args[0]
	if !strings.Contains(program, ": ") { // a title that a program has given itself is no path
		program = filepath.Base(program)
	}
	return helperPattern().MatchString(strings.Join(append([]string{program}, args[1:]...), " "))
}
