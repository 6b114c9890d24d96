package mcpserver

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/fencepost/fencepost/internal/termtext"
)

// A connection carries one JSON-RPC message, or one batch, a line. It stands in
// for the SDK's stdio transport, which ends the session, and with it every claim,
// at the first line that is too long or malformed, and drops the answers still due
// when stdin closes.
type connection struct {
	// ending is done once no more calls will come. Its cause is io.EOF or a failure.
	ending   context.Context
	end      context.CancelCauseFunc
	incoming chan inputLine
	closed   chan struct{}
	close    func()

	// unread is the rest of an inputLine. Only Read uses it.
	unread []jsonrpc.Message
	calls  *calls

	writing sync.Mutex
	out     io.Writer
}

func newConnection(ctx context.Context, in io.Reader, out io.Writer) *connection {
	c := &connection{out: out, calls: newCalls(), incoming: make(chan inputLine), closed: make(chan struct{})}
	c.ending, c.end = context.WithCancelCause(context.WithoutCancel(ctx))
	context.AfterFunc(ctx, func() { c.end(io.EOF) })
	c.close = sync.OnceFunc(func() { c.end(io.EOF); close(c.closed) })
	go func() { c.end(c.receive(bufio.NewReaderSize(in, 64<<10))) }()
	return c
}

// Connect makes a connection its own [mcp.Transport].
func (c *connection) Connect(context.Context) (mcp.Connection, error) { return c, nil }

func (c *connection) SessionID() string { return "" }

func (c *connection) Close() error {
	c.close()
	return nil
}

// receive passes the lines of stdin on to Read.
func (c *connection) receive(in *bufio.Reader) error {
	var d decoder
	for {
		line, size, err := readLine(in, maxMessage)
		if err != nil && !errors.Is(err, io.EOF) {
			return fmt.Errorf("read stdin: %w", err)
		}
		select {
		case c.incoming <- d.decode(line, size):
		case <-c.ending.Done():
			return io.EOF
		}
		if err != nil {
			return err
		}
	}
}

func (c *connection) Read(context.Context) (jsonrpc.Message, error) {
	for len(c.unread) == 0 {
		select {
		case p := <-c.incoming:
			var ready *reply
			c.unread, ready = c.calls.admit(p)
			_ = c.answer(ready) // a failure ends the session
		case <-c.ending.Done():
			return nil, c.awaitAnswers()
		}
	}
	msg := c.unread[0]
	c.unread = slices.Delete(c.unread, 0, 1)
	return msg, nil
}

// awaitAnswers returns why the input ended, once every call has been answered.
func (c *connection) awaitAnswers() error {
	for c.calls.anyOpen() {
		select {
		case <-c.calls.fewer:
		case <-c.closed:
			return io.EOF
		}
	}
	return context.Cause(c.ending)
}

// Write sends a message. The SDK does not end the session while one is in progress.
func (c *connection) Write(_ context.Context, msg jsonrpc.Message) error {
	if response, ok := msg.(*jsonrpc.Response); ok && response.Error != nil {
		response.Error = cutError(response.Error)
	}
	data, err := jsonrpc.EncodeMessage(msg)
	if err != nil {
		return err
	}
	if response, ok := msg.(*jsonrpc.Response); ok {
		if ready, known := c.calls.record(response.ID, data); known {
			return c.answer(ready)
		}
	}
	c.writing.Lock()
	defer c.writing.Unlock()
	return c.writeLine(data)
}

// cutError shortens an error of the SDK's, which repeats a tool's or a method's name whole.
func cutError(err error) error {
	short := termtext.Cut(err.Error())
	if short == err.Error() {
		return err
	}
	cut := &jsonrpc.Error{Code: jsonrpc.CodeInvalidRequest, Message: short}
	if coded, ok := errors.AsType[*jsonrpc.Error](err); ok {
		cut.Code = coded.Code
	}
	return cut
}

// answer sends those answers of a reply that the client still wants. A nil reply has none.
func (c *connection) answer(r *reply) error {
	if r == nil {
		return nil
	}
	c.writing.Lock()
	defer c.writing.Unlock()
	answers, handovers := c.calls.close(r)
	if len(answers) == 0 {
		return nil
	}
	line := bytes.Join(answers, []byte(","))
	if r.batch {
		line = slices.Concat([]byte("["), line, []byte("]"))
	}
	err := c.writeLine(line)
	for _, h := range handovers {
		c.calls.handovers.written(h, err)
	}
	return err
}

// writeLine needs the writing lock.
func (c *connection) writeLine(data []byte) error {
	_, err := c.out.Write(append(data, '\n'))
	if err != nil {
		c.end(err)
	}
	return err
}
