package etcdstore

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"

	"github.com/fencepost/fencepost/etcdstore/internal/cluster"
	"github.com/fencepost/fencepost/lease"
)

// Dial returns the client and the prefix that the fencepost command would use for a URL:
//
//	etcd://HOST:PORT[,HOST:PORT...]/PREFIX
//
// With etcds:// it uses TLS, and the files that ETCDCTL_CACERT, ETCDCTL_CERT and ETCDCTL_KEY
// name, which it reads again for each connection. With etcd:// it refuses those variables. It
// logs in if ETCDCTL_USER is set, with ETCDCTL_PASSWORD or as USER:PASSWORD. Only then does it
// make a call. The client logs nothing, and is the caller's to close.
func Dial(ctx context.Context, url string) (client *clientv3.Client, prefix string, err error) {
	config, prefix, err := configure(url)
	if err != nil {
		return nil, "", fmt.Errorf("%w: %w", lease.ErrInvalidInput, err)
	}
	anonymous := config
	anonymous.Username, anonymous.Password = "", ""
	probe, err := clientv3.New(anonymous)
	if err != nil || config.Username == "" {
		return probe, prefix, err
	}
	// A client that cannot log in is not returned, so another has to find out why.
	config.DialOptions = append(slices.Clip(config.DialOptions), logInThrough(probe))
	tries := 0
	err = cluster.Cluster{Client: probe}.Call(ctx, func(ctx context.Context) (err error) {
		// Checking a password is slow by design, and a member may be paused.
		tries++
		config.DialTimeout = time.Duration(min(tries, 3)) * time.Second
		client, err = clientv3.New(config)
		return err
	})
	if err != nil {
		_ = probe.Close()
		return nil, "", fmt.Errorf("log in as %q: %w", config.Username, err)
	}
	context.AfterFunc(client.Ctx(), func() { _ = probe.Close() })
	return client, prefix, nil
}

// logInThrough sends each login over a connection that bears no token. When a client's token
// has expired, it sends that along with its new login, and etcd 3.4 refuses the login for it.
func logInThrough(anonymous *clientv3.Client) grpc.DialOption {
	return grpc.WithChainUnaryInterceptor(func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		if method == "/etcdserverpb.Auth/Authenticate" {
			return anonymous.ActiveConnection().Invoke(ctx, method, request, reply, opts...)
		}
		return invoke(ctx, method, request, reply, conn, opts...)
	})
}

func configure(url string) (config clientv3.Config, prefix string, err error) {
	scheme, rest, _ := strings.Cut(strings.TrimSpace(url), "://")
	members, prefix, _ := strings.Cut(rest, "/")
	transport := map[string]string{"etcd": "http", "etcds": "https"}[strings.ToLower(scheme)]
	// Until these have passed, the URL may have a password in it, and is not shown.
	switch {
	case transport == "":
		return config, "", errors.New("the store's URL must begin with etcd:// or etcds://")
	case strings.Contains(rest, "@"):
		return config, "", errors.New(`the store's URL has an "@" in it; give a login in ETCDCTL_USER and ETCDCTL_PASSWORD`)
	case strings.ContainsAny(rest, "?#"):
		return config, "", errors.New(`the store's URL has a "?" or a "#" in it, and takes no options`)
	}
	if _, err := cluster.RootOf(prefix); err != nil {
		return config, "", fmt.Errorf("the store's URL is %s://HOST:PORT/PREFIX, and this one has a %w", scheme, err)
	}
	for member := range strings.SplitSeq(members, ",") {
		host, port, err := net.SplitHostPort(member)
		if n, _ := strconv.ParseUint(port, 10, 16); err != nil || host == "" || n == 0 || strconv.FormatUint(n, 10) != port {
			return config, "", fmt.Errorf("%q in the store's URL is not HOST:PORT, as in localhost:2379", member)
		}
		config.Endpoints = append(config.Endpoints, transport+"://"+member)
	}
	files, err := certificatesFromEnvironment()
	if err != nil {
		return config, "", err
	} else if transport == "https" {
		if config.TLS, err = files.load(); err != nil {
			return config, "", err
		}
		config.DialOptions = append(config.DialOptions, files.rereading(config.TLS))
	} else if files != (certificates{}) {
		return config, "", errors.New("ETCDCTL_CACERT, ETCDCTL_CERT or ETCDCTL_KEY is set, but etcd:// connects without TLS; begin the store's URL with etcds://, or unset them")
	}
	if config.Username, config.Password, err = loginFromEnvironment(); err != nil {
		return config, "", err
	}
	config.Logger = zap.NewNop()
	// A holder has seconds to find a member that has come back, and gRPC's own pauses reach minutes.
	config.DialOptions = append(config.DialOptions, grpc.WithConnectParams(grpc.ConnectParams{
		Backoff:           backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
		MinConnectTimeout: 3 * time.Second,
	}))
	// Without pings, a connection that a partition has cut keeps its share of the calls.
	config.DialKeepAliveTime, config.DialKeepAliveTimeout = 10*time.Second, 3*time.Second
	return config, prefix, nil
}

func loginFromEnvironment() (user, password string, err error) {
	user, password = os.Getenv("ETCDCTL_USER"), os.Getenv("ETCDCTL_PASSWORD")
	if name, inline, both := strings.Cut(user, ":"); both && password == "" {
		user, password = name, inline
	} else if both {
		return "", "", errors.New("ETCDCTL_USER has a colon in it and ETCDCTL_PASSWORD is set too; give the password once")
	}
	if (user == "") != (password == "") {
		return "", "", errors.New("a login needs both ETCDCTL_USER and ETCDCTL_PASSWORD, and one is empty")
	}
	return user, password, nil
}

// certificates names the files for TLS. Any may be empty.
type certificates struct{ authority, cert, key string }

// certificatesFromEnvironment returns absolute paths, since the program may change its directory.
func certificatesFromEnvironment() (files certificates, err error) {
	for variable, path := range map[string]*string{"ETCDCTL_CACERT": &files.authority, "ETCDCTL_CERT": &files.cert, "ETCDCTL_KEY": &files.key} {
		if value := os.Getenv(variable); value != "" {
			if *path, err = filepath.Abs(value); err != nil {
				return files, fmt.Errorf("%s: %w", variable, err)
			}
		}
	}
	return files, nil
}

func (files certificates) load() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if files.authority != "" {
		pem, err := os.ReadFile(files.authority)
		if err != nil {
			return nil, fmt.Errorf("ETCDCTL_CACERT: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("ETCDCTL_CACERT: %s has no PEM certificate in it", files.authority)
		}
	}
	if (files.cert == "") != (files.key == "") {
		return nil, errors.New("only one of ETCDCTL_CERT and ETCDCTL_KEY is set; a client certificate needs both")
	}
	if files.cert != "" {
		pair, err := tls.LoadX509KeyPair(files.cert, files.key)
		if err != nil {
			return nil, fmt.Errorf("ETCDCTL_CERT and ETCDCTL_KEY: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

// rereading makes a client load the files for each connection, so that a lease outlasts the
// certificate that it began with. first is what they hold now.
func (files certificates) rereading(first *tls.Config) grpc.DialOption {
	r := rereader{credentials.NewTLS(first), files, new(atomic.Pointer[tls.Config])}
	r.last.Store(first)
	return grpc.WithTransportCredentials(r)
}

type rereader struct {
	credentials.TransportCredentials
	files certificates
	// last serves while the files cannot be loaded, as when only one of a pair has been replaced.
	last *atomic.Pointer[tls.Config]
}

func (r rereader) ClientHandshake(ctx context.Context, authority string, conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	if config, err := r.files.load(); err == nil {
		r.last.Store(config)
	}
	return credentials.NewTLS(r.last.Load()).ClientHandshake(ctx, authority, conn)
}

func (r rereader) Clone() credentials.TransportCredentials { return r }
