package mcpserver

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/fencepost/fencepost/internal/lease/service"
)

// maxMessage admits the largest content even if JSON spends six bytes on each of its bytes.
const maxMessage = 6*maxContent + 1<<20

// maxBatch bounds the calls of one batch, which all run at once and whose answers all wait in memory.
const maxBatch = 100

// An inputLine is what one line of stdin holds: a message, or a batch of them.
type inputLine struct {
	batch    bool
	messages []jsonrpc.Message
	// refusals answer whatever in the line is not a message.
	refusals [][]byte
}

// A decoder turns the lines of one client into inputLines.
type decoder struct {
	// batches is true if the client asked for a version of MCP that has them.
	batches bool
}

// decode takes what readLine returned.
func (d *decoder) decode(line []byte, size int) (p inputLine) {
	// Windows shells put a byte-order mark before what they pipe.
	line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\ufeff")))
	if size > maxMessage {
		p.refuse(idBesideParams(line), jsonrpc.CodeInvalidRequest,
			fmt.Sprintf("the message has %d bytes and was not read; claim takes at most %d resources, and %s", size, maxResources, contentLimit))
		return p
	}
	switch tooLarge := checkSize("", line, false); {
	case len(line) == 0:
	case tooLarge != nil:
		p.refuseTooLarge(idBesideParams(line), tooLarge)
	case line[0] == '[' && json.Valid(line):
		d.decodeBatch(&p, line)
	default:
		d.decodeMessage(&p, line)
	}
	return p
}

func (d *decoder) decodeBatch(p *inputLine, line []byte) {
	var members []json.RawMessage
	_ = json.Unmarshal(line, &members) // the line is a valid list
	switch {
	case !d.batches:
		p.refuse(nil, jsonrpc.CodeInvalidRequest, "batches need MCP "+lastVersionWithBatches+" or earlier; send one message a line")
	case len(members) == 0:
		p.refuse(nil, jsonrpc.CodeInvalidRequest, "the batch is empty")
	case len(members) > maxBatch:
		p.refuse(nil, jsonrpc.CodeInvalidRequest, fmt.Sprintf("the batch has %d messages and may have %d, so none was acted on", len(members), maxBatch))
	default:
		p.batch = true
		for _, member := range members {
			d.decodeMessage(p, member)
		}
	}
}

func (d *decoder) decodeMessage(p *inputLine, text []byte) {
	var sent struct{ ID, Error json.RawMessage }
	if err := json.Unmarshal(text, &sent); err != nil && !json.Valid(text) {
		p.refuse(idBesideParams(text), jsonrpc.CodeParseError, "the line is not JSON; send one message a line, in UTF-8")
		return
	}
	msg, err := jsonrpc.DecodeMessage(text)
	req, isRequest := msg.(*jsonrpc.Request)
	switch {
	case text[0] != '{':
		p.refuse(nil, jsonrpc.CodeInvalidRequest, "the message is not a JSON object")
	case err != nil && sent.Error != nil:
		// Two peers that answer each other's errors would never stop.
	case err != nil:
		p.refuse(sent.ID, jsonrpc.CodeInvalidRequest, fmt.Sprintf("the message is not JSON-RPC: %.200s", err))
	case isRequest && sent.ID != nil && !usableID(req, sent.ID):
		p.refuse(sent.ID, jsonrpc.CodeInvalidRequest, "the id must be a string, or a whole number below 2^53")
	default:
		if isRequest && req.Method == methodInitialize {
			d.batches = asksForBatches(req.Params)
		}
		p.messages = append(p.messages, msg)
	}
}

// usableID is false where the SDK would round the id, and so answer under another,
// or would take a call for a notification and never answer.
func usableID(req *jsonrpc.Request, id json.RawMessage) bool {
	if !req.IsCall() {
		return strings.HasPrefix(req.Method, "notifications/")
	}
	_, whole := wholeNumber(id)
	return whole || id[0] == '"'
}

// refuseTooLarge answers a message that is too costly to parse. Where an argument is at
// fault, it gets the tool error that a smaller one would, because a model is shown that.
func (p *inputLine) refuseTooLarge(id json.RawMessage, cause error) {
	if id == nil || !errors.Is(cause, errTooManyResources) && !errors.Is(cause, errLongText) {
		p.refuse(id, jsonrpc.CodeInvalidRequest, cause.Error())
		return
	}
	content, _ := json.Marshal([]mcp.Content{&mcp.TextContent{Text: explain(service.Invalid(cause))}})
	// MCP requires resultType from 2026-07-28 on, and allows it before.
	p.refusals = append(p.refusals, fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%s,"result":{"content":%s,"isError":true,"resultType":"complete"}}`, id, content))
}

// refuse adds an error to the answer. Unless id is a string or an integer it is
// left out: MCP, unlike plain JSON-RPC, does not allow null there.
func (p *inputLine) refuse(id json.RawMessage, code int64, text string) {
	if !validID.Match(id) || !utf8.Valid(id) {
		id = nil
	}
	answer, _ := json.Marshal(struct {
		JSONRPC string          `json:"jsonrpc"`
		ID      json.RawMessage `json:"id,omitempty"`
		Error   jsonrpc.Error   `json:"error"`
	}{"2.0", id, jsonrpc.Error{Code: code, Message: text}})
	p.refusals = append(p.refusals, answer)
}

// endSize is how much of a line's start, and of its end, is searched for an id.
const endSize = 4 << 10

// readLine returns the next line and its size. Of a line longer than limit, it
// returns only the start and the end.
func readLine(in *bufio.Reader, limit int) (line []byte, size int, err error) {
	var chunks [][]byte
	for {
		chunk, err := in.ReadSlice('\n')
		size += len(chunk)
		chunks = append(chunks, bytes.Clone(chunk))
		if size > limit && len(chunks) > 3 {
			// Every chunk but the last fills the reader's buffer, which exceeds endSize.
			chunks = [][]byte{chunks[0], chunks[len(chunks)-2], chunks[len(chunks)-1]}
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return bytes.Join(chunks, nil), size, err
		}
	}
}

const (
	idValue     = `("(?:[^"\\]|\\.)*"|-?\d+)`
	idMember    = `\s*"id"\s*:\s*` + idValue + `\s*`
	otherMember = `\s*"(?:jsonrpc|method)"\s*:\s*"[^"]*"\s*`
)

var (
	validID        = regexp.MustCompile(`^` + idValue + `$`)
	idBeforeParams = regexp.MustCompile(`^\{(?:` + otherMember + `,)*` + idMember + `,(?:` + otherMember + `,)*\s*"params"`)
	idAfterParams  = regexp.MustCompile(`[}\]]\s*,(?:` + otherMember + `,)*` + idMember + `(?:,` + otherMember + `)*\}$`)
)

// idBesideParams finds the id of a request whose params are too large or
// malformed, so that the client need not wait for its timeout. It may return nil.
func idBesideParams(line []byte) json.RawMessage {
	match := idBeforeParams.FindSubmatch(line[:min(len(line), endSize)])
	if match == nil {
		match = idAfterParams.FindSubmatch(line[max(len(line)-endSize, 0):])
	}
	if match == nil || !json.Valid(match[1]) {
		return nil
	}
	return match[1]
}
