// Package cover finds and stops the work that an attempt has started in a server, such as a
// statement or a container. That work carries the attempt's tag, which is the nonce of its fence.
//
// It has the covers for PostgreSQL and for Docker. Package reconcile decides when they are used.
package cover

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/fencepost/fencepost/internal/childproc/confine"
	"github.com/fencepost/fencepost/internal/childproc/drain"
	"github.com/fencepost/fencepost/internal/redact"
)

// A Cover is an attempt.Cover, which has the documentation.
type Cover interface {
	Name() string
	Env(tag string) []string
	Find(ctx context.Context, tag string) (server string, work []Work, err error)
	Stop(ctx context.Context, tag string, grace time.Duration) error
}

// Work is an attempt.Work.
type Work = struct {
	Name string
	Idle bool
}

// A Client is who a built-in cover acts as. It reaches its server as the job would.
type Client struct {
	// Env is the job's whole environment. Nil means this process's.
	Env  []string
	User *confine.Credential
}

// Environ returns a copy of the environment.
func (c Client) Environ() []string {
	if c.Env == nil {
		return os.Environ()
	}
	return slices.Clone(c.Env)
}

func (c Client) getenv(name string) string {
	for _, v := range slices.Backward(c.Environ()) {
		if value, ok := strings.CutPrefix(v, name+"="); ok {
			return value
		}
	}
	return ""
}

// A builtIn is a cover of this package.
type builtIn interface {
	Cover
	// as returns a copy whose Client has been changed.
	as(change func(*Client)) Cover
	serves(drain.Connection) bool
	check() error
}

// As returns c, or if that is built in, a copy of it whose Client has been changed.
func As(c Cover, change func(*Client)) Cover {
	if b, ok := c.(builtIn); ok {
		return b.as(change)
	}
	return c
}

// Serves reports whether c's Find ought to see the work that a connection carries. Only a built-in
// cover can tell.
func Serves(c Cover, connection drain.Connection) bool {
	b, ok := c.(builtIn)
	return ok && b.serves(connection)
}

// IsBuiltIn reports whether c is of this package.
func IsBuiltIn(c Cover) bool {
	_, ok := c.(builtIn)
	return ok
}

// Parse returns the cover that a --cover flag names.
func Parse(text string) (Cover, error) {
	switch name, url, hasURL := strings.Cut(text, "="); {
	case name == postgresName && (!hasURL || url != ""):
		return Postgres(url), nil
	case name == dockerName && !hasURL:
		return Docker(), nil
	}
	return nil, errors.New("want postgres, postgres=URL or docker") // The text may hold a password.
}

// HowToGive says how a caller can supply the cover of that name.
func HowToGive(name string) string {
	if _, err := Parse(name); err != nil {
		return "recover it from the program that has that cover"
	}
	return "give --cover " + name
}

// CheckEnv refuses a cover whose variables would not reach a command.
func CheckEnv(c Cover, tag string) error {
	for _, v := range c.Env(tag) {
		if name, _, ok := strings.Cut(v, "="); !ok || name == "" || strings.ContainsRune(v, 0) {
			return fmt.Errorf("the cover %s has a variable that is not NAME=value", c.Name())
		}
	}
	return nil
}

// Check refuses covers that an attempt could not record, or tell apart.
func Check(covers []Cover) error {
	const most = 16
	if len(covers) > most {
		return fmt.Errorf("there are %d covers, and the limit is %d", len(covers), most)
	}
	seen := map[string]bool{}
	for _, c := range covers {
		switch {
		case c == nil:
			return errors.New("a cover is nil")
		case !regexp.MustCompile(`^[\w.-]{1,64}$`).MatchString(c.Name()):
			return errors.New("a cover's name has up to 64 letters, digits, dots, dashes and underscores")
		case seen[c.Name()]:
			return fmt.Errorf("the cover %s is given twice", c.Name())
		}
		if b, ok := c.(builtIn); ok {
			if err := b.check(); err != nil {
				return err
			}
		}
		seen[c.Name()] = true
	}
	return nil
}

// patience is how long a server gets to answer.
const patience = 30 * time.Second

// Find calls c.Find with a limit on its time. It makes the answer fit for a record and a message.
func Find(ctx context.Context, c Cover, tag string) (server string, work []Work, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	server, work, err = c.Find(ctx, tag)
	if err != nil {
		return "", nil, failure(c, "ask its server", err)
	} else if server == "" {
		return "", nil, fmt.Errorf("the cover %s does not say which server it has reached", c.Name())
	}
	const longestServer = 1 << 10
	if len(server) > longestServer { // Cut short, it might pass for another.
		return "", nil, fmt.Errorf("the cover %s names its server with more than %d bytes", c.Name(), longestServer)
	}
	return strings.ToValidUTF8(server, "?"), work, nil
}

// Stop calls c.Stop with a limit on its time.
func Stop(ctx context.Context, c Cover, tag string, grace time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, max(grace+patience, grace))
	defer cancel()
	if err := c.Stop(ctx, tag, grace); err != nil {
		return failure(c, "stop its work", err)
	}
	return nil
}

// ErrCannot marks the failure of a cover's own call, which may pass, as when its server restarts.
var ErrCannot = errors.New("cannot")

// failure does not wrap cause, so that a cover's own timeout does not pass for the caller's.
func failure(c Cover, what string, cause error) error {
	return fmt.Errorf("the cover %s %w %s: %s", c.Name(), ErrCannot, what, redact.Text(cause.Error()))
}

// A lookalike is how a connection to a built-in cover's server usually looks.
type lookalike struct {
	name          string
	peer, command *regexp.Regexp
}

var lookalikes = sync.OnceValue(func() []lookalike {
	return []lookalike{
		{postgresName, regexp.MustCompile(`:5432$|/\.s\.PGSQL\.\d+$`), regexp.MustCompile(`^(\S*/)?(psql|pgbench|pg_dump|pg_restore|vacuumdb)\b`)},
		{dockerName, regexp.MustCompile(`:2375$|/docker\.sock$`), regexp.MustCompile(`^(\S*/)?docker\b`)},
	}
})

// Suggest returns the name of a built-in cover that seems to be for a connection's server, or "".
func Suggest(c drain.Connection) string {
	for _, l := range lookalikes() {
		if l.peer.MatchString(c.Peer) || l.command.MatchString(c.Command) {
			return l.name
		}
	}
	return ""
}
