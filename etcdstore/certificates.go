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
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
)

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
