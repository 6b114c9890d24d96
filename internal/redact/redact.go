// Package redact hides the passwords, tokens and other secrets in a command line,
// so that it can be printed, mailed or stored.
//
// It knows a secret by its place: after a name such as "password", in a URL, or
// after a flag of a well-known client. One that stands alone is not recognised.
// When in doubt it hides too much.
package redact

import (
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// mask stands for a secret of any length.
const mask = "***"

// Args returns a copy of a command line without its secrets. An argument may be
// a shell script or a connection string. Shorten the result, never the input: a
// URL that is cut before its "@" shows no sign of a password.
func Args(args []string) []string {
	masked := make([]string, len(args))
	var named clients
	for i, arg := range args {
		previous := ""
		if i > 0 {
			previous = args[i-1]
		}
		name, value, _ := strings.Cut(arg, "=")
		switch {
		case named.takeSecret(previous, arg):
			masked[i] = mask
		case named.joined(arg) > 0:
			masked[i] = arg[:named.joined(arg)] + mask
		case !isScriptFlag(previous) && isName(name) && hides(name, value):
			masked[i] = name + "=" + mask // the shell has removed the quotes, so spaces are part of it
		default:
			masked[i] = text(arg)
		}
		named = named.after(arg)
	}
	return masked
}

// Text returns free text, such as the reason for a claim, without its secrets.
func Text(s string) string { return Args([]string{s})[0] }

// isScriptFlag matches a shell's -c, also in a cluster such as -ec.
func isScriptFlag(arg string) bool {
	return strings.HasPrefix(arg, "-") && !strings.HasPrefix(arg, "--") && strings.HasSuffix(arg, "c")
}

func isName(s string) bool {
	return !strings.ContainsFunc(s, func(r rune) bool {
		return !strings.ContainsRune("_.-", r) && (r < '0' || r > '9') && (r|0x20 < 'a' || r|0x20 > 'z')
	})
}

// The patterns are compiled on first use, since most commands print no command line.
func pattern(expr string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expr) })
}

var (
	secretName = pattern(`(?i)passw(or)?d|passphrase|secret|token($|[^si])|credential|authorization|bearer|cookie|` +
		`(api|access|account|private|encryption|license|master)[-_.]?key|` +
		`(^|[-_.]|ssh|db|store|key|require|master)(pass|pwd|pw|auth|sig|signature)$|_key$`)
	// These are followed by their value in `aws configure set` and `npm config set`.
	settingName = pattern(`(aws_secret_access_key|aws_session_token|:_authToken|:_password)$`)
	// These name the place of a secret, or say that there is none.
	harmlessName = pattern(`(?i)^--no-|[-_.](file|path|dir|stdin|fd|env|name|url)$`)
)

// hides reports whether value is a secret when it is given under this name.
func hides(name, value string) bool {
	if name == "PWD" && strings.HasPrefix(value, "/") {
		return false // the working directory, and not ODBC's password
	}
	const shortestName = len("pw")
	return value != "" && len(strings.TrimLeft(name, "-")) >= shortestName && secretName().MatchString(name) && !harmlessName().MatchString(name)
}

// clients are the well-known programs that a command line has named so far. A program cannot be
// told from an argument with the same name, as in `curl https://host/zip`, so the rules of all of
// them apply.
type clients []client

func (named clients) after(word string) clients {
	if c := clientCalled(word); c != (client{}) && !slices.Contains(named, c) {
		return append(named, c)
	}
	return named
}

// takeSecret reports whether word is a secret because of the word before it.
func (named clients) takeSecret(flag, word string) bool {
	takes := func(c client) bool { return c.takesSecret(flag, word) }
	return takes(client{}) || slices.ContainsFunc(named, takes)
}

// joined returns where the secret starts in a word such as mysql's -pSECRET, or 0.
func (named clients) joined(word string) int {
	start := client{}.joined(word)
	for _, c := range named {
		if own := c.joined(word); own > 0 && (start == 0 || own < start) {
			start = own
		}
	}
	return start
}

// A client describes the short flags of a well-known program. The same letters mean other things to
// other programs.
type client struct {
	// secret has the letters of the flags that take a secret.
	secret string
	// switches has those of the flags that take nothing, and so may come first in a cluster such as -su.
	switches string
	// onlyJoined says that the secret must follow the flag with no space between.
	onlyJoined bool
}

var curl = client{secret: "uUbE", switches: "#012346:BGIJLMNORSVZafgijklnpqsv"}

// clientCalled returns the zero client for any other word.
func clientCalled(word string) client {
	switch name := strings.TrimSuffix(path.Base(word), ".exe"); {
	case name == "curl":
		return curl
	case strings.HasPrefix(name, "mysql"), strings.HasPrefix(name, "mariadb"):
		return client{secret: "p", switches: "ABCEHNcfinqrstv", onlyJoined: true}
	case name == "7z", name == "7za", name == "rar", name == "unrar":
		return client{secret: "p", onlyJoined: true}
	case name == "sshpass", name == "login", strings.HasPrefix(name, "mongo"):
		return client{secret: "p", switches: "v"}
	case name == "redis-cli", name == "valkey-cli", name == "http", name == "https":
		return client{secret: "a"}
	case name == "sqlcmd", name == "bcp", name == "ipmitool", strings.HasPrefix(name, "mosquitto_"): //nolint:misspell // That is its name.
		return client{secret: "P"}
	case name == "zip", name == "unzip":
		return client{secret: "P", switches: "0123456789ejoqruv"}
	case strings.HasPrefix(name, "ldap"):
		return client{secret: "w", switches: "LZcvx"}
	case name == "smbclient":
		return client{secret: "U"}
	case name == "lftp":
		return client{secret: "u"}
	case name == "openssl":
		return client{secret: "kK"}
	}
	return client{}
}

// flagEnd returns the end of a short flag that takes a secret, if word starts with one, or 0.
func (c client) flagEnd(word string) int {
	letters, isFlag := strings.CutPrefix(word, "-")
	letters = strings.TrimLeft(letters, c.switches)
	if !isFlag || letters == "" || !strings.Contains(c.secret, letters[:1]) {
		return 0
	}
	return len(word) - len(letters) + 1
}

func (c client) takesSecret(flag, word string) bool {
	switch {
	case !strings.HasPrefix(flag, "-"):
		return settingName().MatchString(flag)
	case c.flagEnd(flag) == len(flag):
		return !c.onlyJoined
	}
	return isName(flag) && (c.isLogin(flag, word) || hides(flag, word))
}

// isLogin reports whether the value of a long flag has a password after a name.
func (c client) isLogin(flag, value string) bool {
	switch flag {
	case "--user", "--proxy-user":
		return c == curl || strings.ContainsAny(value, ":%") && strings.Trim(value, "0123456789:") != ""
	case "--cert", "--proxy-cert":
		return c == curl && strings.Contains(value, ":")
	}
	return false
}

func (c client) joined(word string) int {
	if end := c.flagEnd(word); end > 0 && end < len(word) {
		return end
	}
	if flag, value, _ := strings.Cut(word, "="); value != "" && c.isLogin(flag, value) {
		return len(flag + "=")
	}
	return 0
}

// A span is the place of a secret in a text.
type span struct{ start, end int }

// text hides the secrets inside one argument.
func text(s string) string {
	spans := slices.Concat(inURLs(s), afterNames(s), afterBearer(s), afterFlags(s))
	slices.SortFunc(spans, func(a, b span) int { return a.start - b.start })
	var out strings.Builder
	done := 0
	for _, secret := range spans {
		if secret.start > done {
			out.WriteString(s[done:secret.start] + mask)
		}
		done = max(done, secret.end)
	}
	return out.String() + s[done:]
}
