package cover

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/textproto"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"
)

// This file has the small part of HTTP that the Docker cover needs. Linking package net/http would add 0.16 ms
// to every start of the program, and so to every hook.

const statusNotFound, statusConflict = 404, 409

// An engine is where a Docker engine listens.
type engine struct{ network, address string }

func (e engine) dial(ctx context.Context) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, e.network, e.address)
}

// call makes a request with no body. It speaks HTTP/1.0, so that the answer ends with the connection.
func (e engine) call(ctx context.Context, method, target string) ([]byte, error) {
	conn, err := e.dial(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	if _, err := fmt.Fprintf(conn, "%s %s HTTP/1.0\r\nHost: docker\r\nContent-Length: 0\r\n\r\n", method, target); err != nil {
		return nil, err
	}
	answer, err := io.ReadAll(conn)
	if err != nil {
		return nil, err
	}
	head, body, _ := bytes.Cut(answer, []byte("\r\n\r\n"))
	var minor, status int
	if _, err := fmt.Sscanf(string(head), "HTTP/1.%d %d", &minor, &status); err != nil {
		return nil, fmt.Errorf("what listens at %s does not answer as an engine", e.address)
	} else if status/100 != 2 {
		return nil, refusal{status, fmt.Sprintf("the engine answers with %d: %.300s", status, bytes.TrimSpace(body))}
	}
	return body, nil
}

type refusal struct {
	status  int
	message string
}

func (r refusal) Error() string { return r.message }

func hasStatus(err error, statuses ...int) bool {
	r, ok := errors.AsType[refusal](err)
	return ok && slices.Contains(statuses, r.status)
}

// A request is the head of one, and its body if that has been read.
type request struct {
	line, method string
	// path is decoded and cleaned, as the engine routes by it.
	path   string
	header textproto.MIMEHeader
	body   []byte
}

func readRequest(from *bufio.Reader) (r request, err error) {
	text := textproto.NewReader(from)
	if r.line, err = text.ReadLine(); err != nil {
		return r, err
	}
	words := strings.Split(r.line, " ")
	if len(words) != 3 || !strings.HasPrefix(words[2], "HTTP/1.") {
		return r, errors.New("the request must be HTTP/1")
	}
	target, err := url.ParseRequestURI(words[1])
	if err != nil {
		return r, err
	}
	r.method, r.path = words[0], path.Clean(target.Path)
	r.header, err = text.ReadMIMEHeader()
	return r, err
}

const largestBody = 32 << 20

var errBadBody = fmt.Errorf("the request to create a container must be a JSON object of at most %d MiB", largestBody>>20)

// readBody reads a body that has a length, or is in chunks.
func (r *request) readBody(from *bufio.Reader) (body []byte, err error) {
	// more adds as many bytes as size says, and returns that number.
	more := func(size string, base int) (uint64, error) {
		n, err := strconv.ParseUint(strings.TrimSpace(size), base, 31)
		if err != nil || len(body)+int(n) > largestBody {
			return 0, errBadBody
		}
		body = append(body, make([]byte, n)...)
		_, err = io.ReadFull(from, body[len(body)-int(n):])
		return n, err
	}
	if r.header.Get("Transfer-Encoding") == "" {
		_, err = more(r.header.Get("Content-Length"), 10)
		return body, err
	}
	for n := uint64(1); n > 0 && err == nil; {
		size, _ := from.ReadString('\n')
		if n, err = more(size, 16); err == nil {
			_, err = from.ReadString('\n')
		}
	}
	return body, err
}

func (r *request) setBody(body []byte) {
	r.body = body
	r.header.Del("Transfer-Encoding")
	r.header.Set("Content-Length", strconv.Itoa(len(body)))
}

// lastOnItsConnection returns the request, and has the engine close the connection after it.
func (r *request) lastOnItsConnection() []byte {
	if r.header.Set("Connection", "close"); r.header.Get("Upgrade") != "" {
		r.header.Set("Connection", "Upgrade, close")
	}
	text := fmt.Appendf(nil, "%s\r\n", r.line)
	for name, values := range r.header {
		for _, value := range values {
			text = fmt.Appendf(text, "%s: %s\r\n", name, value)
		}
	}
	return slices.Concat(text, []byte("\r\n"), r.body)
}
