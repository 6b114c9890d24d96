package cover

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/url"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fencepost/fencepost/internal/childproc/drain"
)

const dockerName = "docker"

// docker tags each container with a label, which its Proxy adds.
type docker struct {
	client Client
	// reached is nil until the engine has answered.
	reached *atomic.Pointer[reachedEngine]
}

type reachedEngine struct {
	engine
	peer string // its address as a connection shows it
}

// Docker returns the cover for the engine that the docker command would use.
func Docker() Cover { return docker{reached: new(atomic.Pointer[reachedEngine])} }

func (docker) Name() string { return dockerName }
func (docker) check() error { return nil }

func (d docker) as(change func(*Client)) Cover {
	change(&d.client)
	d.reached = new(atomic.Pointer[reachedEngine])
	return d
}

func (d docker) serves(c drain.Connection) bool {
	reached := d.reached.Load()
	return reached != nil && c.Peer == reached.peer
}

// Env also names the default context, since any other would overrule DOCKER_HOST.
func (docker) Env(tag string) []string {
	return []string{"DOCKER_HOST=unix://" + socketPath(tag), "DOCKER_CONTEXT=default"}
}

// label has the tag in its key, so that a nested attempt adds its own and keeps the outer one.
func label(tag string) string { return "fencepost.attempt." + tag }

// Find names the engine by its id and its directory. Before Docker 23, all engines of a machine have one id.
func (d docker) Find(ctx context.Context, tag string) (server string, work []Work, err error) {
	e, err := d.engine(ctx)
	if err != nil {
		return "", nil, err
	}
	var info struct{ ID, DockerRootDir string }
	if err := get(ctx, e, "/info", &info); err != nil {
		return "", nil, err
	} else if info.ID == "" {
		return "", nil, errors.New("the engine has no id")
	}
	containers, err := e.containers(ctx, tag)
	for _, c := range containers {
		name := strings.TrimPrefix(append(c.Names, c.ID)[0], "/")
		work = append(work, Work{Name: "container " + name, Idle: slices.Contains([]string{"created", "exited", "removing", "dead"}, c.State)})
	}
	return fmt.Sprintf("engine %s in %s", info.ID, info.DockerRootDir), work, err
}

// Stop removes each container too, since a stopped one can be started again, and keeps its name taken.
func (d docker) Stop(ctx context.Context, tag string, grace time.Duration) error {
	e, err := d.engine(ctx)
	if err != nil {
		return err
	}
	containers, err := e.containers(ctx, tag)
	var stops errgroup.Group
	stops.SetLimit(64)
	for _, c := range containers {
		stops.Go(func() error {
			path := "/containers/" + url.PathEscape(c.ID)
			// The removal kills one that cannot be stopped.
			_, _ = e.call(ctx, "POST", fmt.Sprintf("%s/stop?t=%.0f", path, min(math.Ceil(grace.Seconds()), math.MaxInt32)))
			_, err := e.call(ctx, "DELETE", path+"?force=1")
			if hasStatus(err, statusNotFound, statusConflict) { // It is gone, or being removed.
				return nil
			}
			return err
		})
	}
	return cmp.Or(stops.Wait(), err)
}

// StillRunning returns the containers and execs among a Proxy's notes that still run. Call it once
// the attempt's own containers are gone. What runs then is in a container that has no label, which
// may be meant to outlive the job, and so is not stopped. Other covers than Docker's have no notes.
func StillRunning(ctx context.Context, c Cover, notes []string) (running []string, err error) {
	d, ok := c.(docker)
	if !ok || len(notes) == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	e, err := d.engine(ctx)
	for i := 0; i < len(notes) && err == nil; i++ {
		kind, id, _ := strings.Cut(notes[i], "-")
		var it struct {
			Running           bool // of an exec
			ContainerID, Name string
			State             struct{ Running bool }
		}
		switch err = get(ctx, e, "/"+url.PathEscape(kind)+"/"+url.PathEscape(id)+"/json", &it); {
		case hasStatus(err, statusNotFound):
			err = nil
		case it.Running:
			running = append(running, fmt.Sprintf("a command in the container %.12s", it.ContainerID))
		case it.State.Running:
			running = append(running, "the container "+cmp.Or(strings.TrimPrefix(it.Name, "/"), id))
		}
	}
	if err != nil {
		return nil, failure(c, "ask its server", err)
	}
	return running, nil
}

// engine finds the engine as the docker command would, and then keeps to it.
func (d docker) engine(ctx context.Context) (engine, error) {
	if reached := d.reached.Load(); reached != nil {
		return reached.engine, nil
	}
	host := d.client.getenv("DOCKER_HOST")
	if host == "" {
		cmd := exec.CommandContext(ctx, "docker", "context", "inspect", "--format", "{{.Endpoints.docker.Host}}")
		cmd.Env, cmd.SysProcAttr = d.client.Environ(), d.client.User.Attr()
		out, err := cmd.Output()
		if err != nil && !errors.Is(err, exec.ErrNotFound) {
			return engine{}, fmt.Errorf("`docker context inspect` has failed: %w; set DOCKER_HOST", err)
		}
		host = cmp.Or(strings.TrimSpace(string(out)), "unix:///var/run/docker.sock")
	}
	var e engine
	e.network, e.address, _ = strings.Cut(host, "://")
	if e.network != "unix" && e.network != "tcp" || d.client.getenv("DOCKER_TLS_VERIFY")+d.client.getenv("DOCKER_TLS") != "" {
		return engine{}, fmt.Errorf("the engine is at %s, and must be at a unix:// or tcp:// address, without TLS; forward its socket, and set DOCKER_HOST", host)
	}
	conn, err := e.dial(ctx)
	if err != nil {
		return engine{}, fmt.Errorf("%w; start the engine, or set DOCKER_HOST", err)
	}
	d.reached.Store(&reachedEngine{e, conn.RemoteAddr().String()})
	return e, conn.Close()
}

type container struct {
	ID, State string
	Names     []string
}

func (e engine) containers(ctx context.Context, tag string) (all []container, err error) {
	filters, _ := json.Marshal(map[string][]string{"label": {label(tag)}})
	err = get(ctx, e, "/containers/json?all=1&filters="+url.QueryEscape(string(filters)), &all)
	return all, err
}

func get[T any](ctx context.Context, e engine, path string, answer *T) error {
	body, err := e.call(ctx, "GET", path)
	if err != nil {
		return err
	}
	return json.Unmarshal(body, answer)
}
