package setup

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/fencepost/fencepost/internal/lease/staged"
)

const (
	byteOrderMark = "\xef\xbb\xbf"
	maxFileSize   = 16 << 20
)

// An editor turns a file's text into what a goal needs. The empty text stands for no file.
type editor func(g goal, text string) (string, error)

func (e editor) then(next editor) editor {
	return func(g goal, text string) (string, error) {
		text, err := e(g, text)
		if err != nil {
			return "", err
		}
		return next(g, text)
	}
}

// readFile returns the content of the file at path, which is "" if there is none.
func readFile(path string) (text string, exists bool, err error) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "", false, nil
	case err != nil:
		return "", false, err
	case !info.Mode().IsRegular():
		return "", true, staged.ErrNotRegular
	case info.Size() > maxFileSize:
		return "", true, fmt.Errorf("it is larger than %d MiB", maxFileSize>>20)
	}
	data, err := os.ReadFile(path)
	return string(data), true, err
}

// textOf is readFile for a caller that takes a file which cannot be read for an empty one.
func textOf(path string) string {
	text, _, _ := readFile(path)
	return text
}

// undo returns a file's content without Fencepost's part.
func (e editor) undo(content string) (string, error) { return e.apply(goal{mode: removed}, content) }

// apply edits what follows a byte-order mark.
func (e editor) apply(g goal, content string) (string, error) {
	if strings.HasPrefix(content, "\xff\xfe") || strings.HasPrefix(content, "\xfe\xff") {
		return "", errors.New("it is in UTF-16, not UTF-8")
	}
	text, marked := strings.CutPrefix(content, byteOrderMark)
	result, err := e(g, text)
	if marked && (result != "" || result == text) {
		result = byteOrderMark + result
	}
	return result, err
}

func isLink(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.Mode()&fs.ModeSymlink != 0
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// newlineOf returns what ends the first line of text.
func newlineOf(text string) string {
	if line, _, _ := strings.Cut(text, "\n"); strings.HasSuffix(line, "\r") {
		return "\r\n"
	}
	return "\n"
}

// compactJSON encodes one of this package's own values.
func compactJSON[T any](value T) string {
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // it has only strings, numbers and lists
	return strings.TrimSpace(out.String())
}

func indentJSON(compact, indent, step string) string {
	var out bytes.Buffer
	_ = json.Indent(&out, []byte(compact), indent, step) // the text is this package's own
	return out.String()
}

// A block is a run of Fencepost's lines in a file where "#" starts a comment. Its name
// tells it from other blocks in the same file.
type block struct{ name, lines string }

func (b block) startMark() string { return "# >>> fencepost " + b.name }
func (b block) endMark() string   { return "# <<< fencepost " + b.name }

func (b block) text(newline string) string {
	start := b.startMark() + " (`fencepost init --remove` takes this out)\n"
	return strings.ReplaceAll(start+b.lines+b.endMark()+"\n", "\n", newline)
}

// find returns where the block lies in text, with its marks. end is 0 if it is not there.
func (b block) find(text string) (start, end int, err error) {
	start, offset := -1, 0
	for line := range strings.Lines(text) {
		switch {
		case start < 0 && strings.HasPrefix(line, b.startMark()):
			start = offset
		case start >= 0 && strings.HasPrefix(line, b.endMark()):
			return start, offset + len(line), nil
		}
		offset += len(line)
	}
	if start >= 0 {
		return 0, 0, fmt.Errorf("it has the line %q, but not %q after it", b.startMark(), b.endMark())
	}
	return 0, 0, nil
}

// put brings the block in text up to date, or else inserts it at offset, which is the
// start of a line or the end of text.
func (b block) put(text string, offset int, newline string) (string, error) {
	start, end, err := b.find(text)
	if err != nil {
		return "", err
	}
	if end > 0 {
		offset = start
		// git may have changed the line ends on the way to this machine.
		newline = newlineOf(text[start:end])
	}
	head, tail, lines := text[:offset], text[max(offset, end):], b.text(newline)
	if head != "" && !strings.HasSuffix(head, "\n") {
		head += newline
	}
	// A file that lacks its last line break goes on lacking it, so that cut can restore it.
	if tail == "" && text != "" && !strings.HasSuffix(text, "\n") {
		lines = strings.TrimSuffix(lines, newline)
	}
	return head + lines + tail, nil
}

// cut undoes put.
func (b block) cut(text string) (string, error) {
	start, end, err := b.find(text)
	if err != nil || end == 0 {
		return text, err
	}
	if !strings.HasSuffix(text[:end], "\n") {
		return strings.TrimSuffix(text[:start], newlineOf(text)), nil
	}
	return text[:start] + text[end:], nil
}
