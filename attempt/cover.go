package attempt

import (
	"context"
	"time"

	"github.com/fencepost/fencepost/internal/attempt/cover"
)

// A Cover extends an attempt's proof to the work that its command starts in a server, such as a
// statement, a container or a cloud's job. The command puts a tag on that work. Once its processes
// are gone, whoever settles the attempt stops all that has the tag, and sees that none is left. Until
// then the attempt is held, and if the server cannot be asked, it is unresolved.
//
// That is so after a success too, and after any crash. So a cover keeps no state of its own: any
// process may be asked about a tag, and several at once. A tag is 32 hexadecimal digits.
type Cover interface {
	// Name is recorded with the attempt. A recovery that has no cover of that name leaves the attempt
	// unresolved. It has up to 64 letters, digits, dots, dashes and underscores.
	Name() string
	// Env returns the variables, as NAME=value, by which the command learns to tag its work.
	Env(tag string) []string
	// Find lists all that has the tag and could yet write. It also says which server has answered,
	// in up to 1 KiB that no other server would give. That is recorded and printed, so it must have no
	// secret in it. Find is first called before the command starts, and an error then starts nothing.
	// It gets 30 seconds.
	Find(ctx context.Context, tag string) (server string, work []Work, err error)
	// Stop ends all that has the tag, for good. That work may get the job's grace to end by itself.
	// Stop need not wait, since it is repeated until Find lists nothing. It gets the grace and 30 seconds.
	Stop(ctx context.Context, tag string, grace time.Duration) error
}

// Work is one thing that a [Cover] has found. Name is for messages. Idle says that stopping it cuts
// nothing short, as with a container that has exited. Any other is listed in the report's Stopped.
type Work = struct {
	Name string
	Idle bool
}

// Postgres returns the cover "postgres". It tags the command's sessions through PGAPPNAME, and ends
// them with pg_terminate_backend. It runs psql, which connects to url or, if that is empty, as the
// command would by its PG variables. A password in url is never stored or printed. It refuses a
// connection through a pooler such as PgBouncer.
func Postgres(url string) Cover { return cover.Postgres(url) }

// Docker returns the cover "docker". It gives the command a DOCKER_HOST of its own, which puts a
// label on each container that is created through it. Those are stopped and removed. The engine is the
// one that the docker command would use, and must be at a Unix socket or a TCP address without TLS.
func Docker() Cover { return cover.Docker() }

// coversOf returns the covers as a recovery takes them.
func coversOf(covers []Cover) []cover.Cover {
	return convert(covers, func(c Cover) cover.Cover { return c })
}
