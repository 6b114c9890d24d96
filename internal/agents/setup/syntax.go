package setup

import (
	"bytes"
	"fmt"
	"strings"

	"github.com/tailscale/hujson"
)

// A leniency is a set of departures from JSON that an agent accepts in a file. With any other, it
// ignores the whole file or does not start.
type leniency int

const (
	withMark leniency = 1 << iota
	withComments
	withTrailingCommas

	strict  leniency = 0
	lenient          = withMark | withComments | withTrailingCommas
)

// check names the first thing in a config that its agent does not accept. Text that is not even
// lenient JSON is left for the edit to report.
func (l leniency) check(agent, content string) error {
	const advice = ", so %s cannot read it; take that out"
	text, marked := strings.CutPrefix(content, byteOrderMark)
	if marked && l&withMark == 0 {
		return fmt.Errorf("it starts with a byte-order mark"+advice, agent)
	}
	if l == lenient || parsed(text).value == nil {
		return nil
	}
	// Standardize blanks out comments and trailing commas, and moves nothing.
	plain, _ := hujson.Standardize([]byte(text))
	for i := 0; i < len(plain); i++ {
		what := "a comment"
		switch {
		case plain[i] == text[i]:
			continue
		case text[i] == ',' && l&withTrailingCommas != 0:
			continue
		case text[i] == ',':
			what = "a trailing comma"
		case l&withComments != 0:
			i += commentLength(text[i:]) - 1
			continue
		}
		return fmt.Errorf("line %d has %s"+advice, 1+bytes.Count(plain[:i], []byte("\n")), what, agent)
	}
	return nil
}

func commentLength(text string) int {
	if strings.HasPrefix(text, "/*") {
		return len("/*") + strings.Index(text[2:], "*/") + len("*/")
	}
	line, _, _ := strings.Cut(text, "\n")
	return len(line)
}
