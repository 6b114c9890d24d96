package cover

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/fencepost/fencepost/internal/childproc/confine"
)

// A Proxy is the private socket through which a job reaches its Docker engine. It adds the attempt's
// label to each container that is created. It runs in the keeper, so it lasts as long as the job's
// fence is held, and whatever the job asks after that is refused.
//
// A container gets its label when it is created, and the request to start it can only follow that.
// So however late the engine acts on either, a search for the label finds every container that can run.
type Proxy struct {
	Network, Address string // of the engine
	Tag              string
	User             *confine.Credential
}

// ProxyFor returns the proxy that a job with these covers needs, or nil. Their Find must have succeeded.
func ProxyFor(covers []Cover, tag string) *Proxy {
	for _, c := range covers {
		if d, ok := c.(docker); ok {
			e := d.reached.Load()
			return &Proxy{e.network, e.address, tag, d.client.User}
		}
	}
	return nil
}

// socketPath is not in TMPDIR, which may be too long for a socket, and may differ in a recovery.
func socketPath(tag string) string { return "/tmp/fencepost-docker-" + tag + "/docker.sock" }

// Dir returns the directory of the socket.
func (p Proxy) Dir() string { return filepath.Dir(socketPath(p.Tag)) }

// RemoveSocket deletes what an attempt's proxy has left, if anything.
func RemoveSocket(tag string) {
	_ = os.Remove(socketPath(tag))
	_ = os.Remove(filepath.Dir(socketPath(tag)))
}

// Serve starts the proxy. note is told of each container or exec that the job is about to start, as
// "containers-ID" or "exec-ID", and can forbid that. refuse makes the proxy take no more requests,
// and returns once those that create a container are answered. It ends the requests that only
// watch. Any other goes on, and a drain waits for it.
func (p Proxy) Serve(note func(string) error) (refuse func(), err error) {
	if p.User != nil && p.Network == "unix" { // Root's proxy must not give the job's user an engine that this user could not reach.
		if err := p.User.CheckWrite(p.Address); err != nil {
			return nil, err
		}
	}
	if err := os.Mkdir(p.Dir(), 0o700); err != nil {
		return nil, err
	}
	listener, err := net.Listen("unix", socketPath(p.Tag))
	if err == nil {
		err = os.Chmod(socketPath(p.Tag), 0o600)
	}
	if err == nil && p.User != nil {
		err = errors.Join(os.Lchown(socketPath(p.Tag), int(p.User.UID), int(p.User.GID)), os.Chmod(p.Dir(), 0o711))
	}
	if err != nil {
		RemoveSocket(p.Tag)
		return nil, err
	}
	s := &proxyServer{Proxy: p, note: note}
	s.open, s.shut = context.WithCancel(context.Background())
	go func() {
		for {
			if client, err := listener.Accept(); err == nil {
				go s.relay(client)
			} else if errors.Is(err, net.ErrClosed) {
				return
			} else {
				time.Sleep(10 * time.Millisecond) // as when descriptors have run out
			}
		}
	}()
	return func() {
		_ = listener.Close()
		RemoveSocket(p.Tag)
		s.refuse()
	}, nil
}

type proxyServer struct {
	Proxy
	note func(string) error

	// open ends when the proxy begins to refuse. mu orders that with additions to creating.
	open     context.Context
	shut     context.CancelFunc
	mu       sync.Mutex
	creating sync.WaitGroup
}

// refuse waits for creations so that the cover finds their containers, and none is left unstarted.
func (s *proxyServer) refuse() {
	s.mu.Lock()
	s.shut()
	s.mu.Unlock()
	created := make(chan struct{})
	go func() {
		s.creating.Wait()
		close(created)
	}()
	select {
	case <-created:
	case <-time.After(patience):
	}
}

// admit returns false once the proxy refuses. Otherwise it counts a request that creates a container.
func (s *proxyServer) admit(creates bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if creates && s.open.Err() == nil {
		s.creating.Add(1)
	}
	return s.open.Err() == nil
}

// relay passes one request on. It has the engine close the connection after that, so all that
// follows, such as an attached terminal, can be copied without being understood. Each side's close
// reaches the other, so a drain sees the engine hang up.
func (s *proxyServer) relay(client net.Conn) {
	defer func() { _ = client.Close() }()
	fromClient := bufio.NewReader(client)
	r, err := readRequest(fromClient)
	if err != nil {
		answerWith(client, err)
		return
	}
	creates := r.method == "POST" && strings.HasSuffix(r.path, "/containers/create")
	if !s.admit(creates) {
		answerWith(client, errors.New("the attempt is over"))
		return
	}
	if creates {
		defer s.creating.Done()
		err = s.addLabel(&r, fromClient)
	} else if r.method == "POST" {
		err = s.noteStart(r.path)
	}
	var upstream net.Conn
	if err == nil {
		upstream, err = engine{s.Network, s.Address}.dial(context.Background())
	}
	if err != nil {
		answerWith(client, err)
		return
	}
	defer func() { _ = upstream.Close() }()

	// The engine never ends an attach to a container that is removed before it has started.
	if verb := path.Base(r.path); r.method == "GET" || verb == "attach" || verb == "wait" {
		defer context.AfterFunc(s.open, func() { _, _ = upstream.Close(), client.Close() })()
	}
	go func() {
		_, _ = io.Copy(upstream, io.MultiReader(bytes.NewReader(r.lastOnItsConnection()), fromClient))
		_ = upstream.(interface{ CloseWrite() error }).CloseWrite()
	}()
	if _, err := io.Copy(client, upstream); err != nil && creates {
		_, _ = io.Copy(io.Discard, upstream)
	}
}

func (s *proxyServer) addLabel(r *request, from *bufio.Reader) error {
	body, err := r.readBody(from)
	var config map[string]json.RawMessage
	if err != nil || json.Unmarshal(body, &config) != nil || config == nil {
		return errBadBody
	}
	labels := map[string]string{}
	for key, value := range config {
		if !strings.EqualFold(key, "Labels") { // The engine ignores the case of keys.
			continue
		}
		var theirs map[string]string
		if err := json.Unmarshal(value, &theirs); err != nil {
			return fmt.Errorf("the container's labels: %w", err)
		}
		maps.Copy(labels, theirs)
		delete(config, key)
	}
	labels[label(s.Tag)] = ""
	config["Labels"], _ = json.Marshal(labels)
	body, err = json.Marshal(config)
	r.setBody(body)
	return err
}

var startPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`/(containers|exec)/([^/]+)/(start|restart|unpause)$`)
})

// noteStart is for work in a container that the job may not have created, and which then has no label.
func (s *proxyServer) noteStart(path string) error {
	if parts := startPattern().FindStringSubmatch(path); parts != nil {
		return s.note(parts[1] + "-" + parts[2])
	}
	return nil
}

// answerWith refuses a request as the engine would.
func answerWith(client net.Conn, cause error) {
	body, _ := json.Marshal(map[string]string{"message": "fencepost --cover docker: " + cause.Error()})
	_, _ = fmt.Fprintf(client, "HTTP/1.1 502 Bad Gateway\r\nContent-Type: application/json\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s", len(body), body)
}
