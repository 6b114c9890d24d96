package cover

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/fencepost/fencepost/internal/childproc"
	"github.com/fencepost/fencepost/internal/childproc/drain"
)

const postgresName = "postgres"

// postgres tags each session by its application name, and asks the server through psql. That way it
// connects exactly as libpq does, with service files, certificates and all.
type postgres struct {
	client Client
	// url has no password, since a command line can be read by every user.
	url, password string
	invalid       error
	// port is the one that Find has reached.
	port *atomic.Pointer[string]
}

// Postgres returns the cover for the server at a URL or, if that is empty, in the PG variables.
func Postgres(address string) Cover {
	p := postgres{port: new(atomic.Pointer[string])}
	if address != "" {
		p.url, p.password, p.invalid = splitPassword(address)
	}
	return p
}

// splitPassword reads a URL as libpq does, which allows several hosts where package url does not.
func splitPassword(address string) (rest, password string, err error) {
	// No part of the address may be shown: a slip can put the password anywhere in it.
	invalid := errors.New("the URL of the cover postgres must look like postgres://USER:PASSWORD@HOST:PORT/DATABASE, with any of :/?@% in those written as %XX")
	parts := regexp.MustCompile(`^(postgres(?:ql)?://)(?:([^:@/?]*)(?::([^@/]*))?@)?([^@?\s]*)(?:\?(\S*))?$`).FindStringSubmatch(address)
	if parts == nil {
		return "", "", invalid
	}
	scheme, user, password, place, query := parts[1], parts[2], parts[3], parts[4], parts[5]
	if hosts, _, _ := strings.Cut(place, "/"); !regexp.MustCompile(`^((\[[^]]*]|[^:,]*)(:\d*)?(,|$))*$`).MatchString(hosts) {
		return "", "", invalid
	}
	var kept []string
	for setting := range strings.SplitSeq(query, "&") {
		key, value, _ := strings.Cut(setting, "=")
		switch key, err := url.PathUnescape(key); {
		case err != nil:
			return "", "", invalid
		case key == "password":
			password = value
		case strings.Contains(strings.ToLower(key), "password") || strings.Contains(key, "secret"):
			return "", "", errors.New("the URL of the cover postgres may have no secret but the password; put the others in a service file")
		case setting != "":
			kept = append(kept, setting)
		}
	}
	if password, err = url.PathUnescape(password); err != nil || strings.ContainsRune(password, 0) {
		return "", "", invalid
	}
	if user != "" {
		user += "@"
	}
	return strings.TrimSuffix(scheme+user+place+"?"+strings.Join(kept, "&"), "?"), password, nil
}

func (postgres) Name() string   { return postgresName }
func (p postgres) check() error { return p.invalid }

func (p postgres) as(change func(*Client)) Cover {
	change(&p.client)
	p.port = new(atomic.Pointer[string])
	return p
}

// serves also counts what looks like another PostgreSQL, since the cover may have been given the wrong one.
func (p postgres) serves(c drain.Connection) bool {
	port := p.port.Load()
	return Suggest(c) == postgresName || port != nil && strings.HasSuffix(c.Peer, ":"+*port)
}

const namePrefix = "fencepost-"

// Env keeps an earlier name after the tag. The server cuts the whole to 63 bytes, which leaves
// enough of an outer attempt's tag for sessionsOf.
func (p postgres) Env(tag string) []string {
	earlier := strings.TrimPrefix(p.client.getenv("PGAPPNAME"), namePrefix)
	return []string{"PGAPPNAME=" + strings.TrimSpace(namePrefix+tag+" "+earlier)}
}

// sessionsOf is the end of a query for the sessions whose name has the psql variable "tag" in it.
const sessionsOf = ` FROM pg_catalog.pg_stat_activity WHERE pg_catalog.strpos(application_name, pg_catalog.left(:'tag', 16)) > 0 AND pid <> pg_catalog.pg_backend_pid();`

// Find names the server by its system identifier. A standby and a restored copy have their origin's,
// so the name also has the port, and says whether the server is a standby.
//
// It refuses a pooler, which hides the tag from an idle job's session and leaves it on one that goes
// to another client. A pooler gives itself away by how the application name is set: it uses SET, where
// a client that is connected directly sends the name as it logs in.
func (p postgres) Find(ctx context.Context, tag string) (server string, work []Work, err error) {
	lines, err := p.psql(ctx, tag, `\echo :PORT
		SELECT source FROM pg_catalog.pg_settings WHERE name = 'application_name';
		SELECT 'system ' || system_identifier || ' on port ' || pg_catalog.current_setting('port') ||
			CASE WHEN pg_catalog.pg_is_in_recovery() THEN ', a standby' ELSE '' END FROM pg_catalog.pg_control_system();
		SELECT pid, state LIKE 'idle%'`+sessionsOf)
	if err != nil {
		return "", nil, err
	} else if len(lines) < 3 || !strings.HasPrefix(lines[2], "system ") {
		return "", nil, fmt.Errorf("psql has printed %q", lines)
	}
	port, nameSource, server, sessions := lines[0], lines[1], lines[2], lines[3:]
	if nameSource != "client" {
		return "", nil, errors.New("it is connected through a pooler, where it could miss the job's work or end another client's; connect the job and the cover to PostgreSQL itself")
	}
	p.port.Store(&port)
	for _, line := range sessions {
		pid, idle, _ := strings.Cut(line, "|")
		work = append(work, Work{Name: "PostgreSQL backend " + pid, Idle: idle == "t"})
	}
	return server, work, nil
}

// Stop gives no grace: the client is gone, and a statement that got to its end would commit.
func (p postgres) Stop(ctx context.Context, tag string, _ time.Duration) error {
	_, err := p.psql(ctx, tag, `SELECT pg_catalog.pg_terminate_backend(pid)`+sessionsOf)
	return err
}

func (p postgres) psql(ctx context.Context, tag, script string) (lines []string, err error) {
	if p.invalid != nil {
		return nil, p.invalid
	}
	cmd := exec.CommandContext(ctx, "psql", "--no-psqlrc", "--no-password", "--quiet", "--no-align", "--tuples-only", "--set=ON_ERROR_STOP=1", "--set=tag="+tag)
	vars := []string{"PGAPPNAME=fencepost cover", "PGCONNECT_TIMEOUT=" + cmp.Or(p.client.getenv("PGCONNECT_TIMEOUT"), "10")}
	if p.url != "" {
		cmd.Args = append(cmd.Args, "--dbname="+p.url)
	}
	user := p.client.User
	if p.password != "" { // The job's user could read the environment of a psql of its own.
		vars, user = append(vars, "PGPASSWORD="+p.password), nil
	}
	var stderr bytes.Buffer
	cmd.Env, cmd.SysProcAttr = childproc.WithVariables(p.client.Environ(), vars), user.Attr()
	cmd.Stdin, cmd.Stderr, cmd.WaitDelay = strings.NewReader(script), &stderr, time.Second
	out, err := cmd.Output()
	switch said := strings.Join(strings.Fields(stderr.String()), " "); {
	case errors.Is(err, exec.ErrNotFound):
		return nil, errors.New("it needs psql on the PATH")
	case err != nil && ctx.Err() != nil:
		return nil, fmt.Errorf("psql has not answered: %w", ctx.Err())
	case err != nil:
		return nil, fmt.Errorf("%s (it connects by the PG variables, or to the URL of --cover postgres=URL)", cmp.Or(said, err.Error()))
	}
	return slices.DeleteFunc(strings.Split(string(out), "\n"), func(line string) bool { return line == "" }), nil
}
