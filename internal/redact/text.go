package redact

import (
	"iter"
	"strings"
)

// mostSecrets bounds the work on one text. All that follows that many is hidden.
const mostSecrets = 100

var (
	// A password runs to the last "@", since people do not escape the ones inside it.
	urlPassword = pattern(`://[^\s:/]*:(\S+)@`)
	portAndPath = pattern(`^\d+/`)
	// No scheme, as in a proxy's address. An image's digest, name:tag@sha256:…, is no host.
	barePassword = pattern(`(?:^|[\s='"])[\w.-]+:([^\s/]\S*)@(sha\d+:)?`)
	// A token in place of the user's name, Go's MySQL driver, Oracle's, and OpenSSL.
	otherPasswords = pattern(`://([\w.~%-]{20,})(?::\S*)?@|\w:(\S+)@(?:tcp|unix)\(|:thin:\w+/(\S+)@|(?:^|\s)pass:(\S+)`)
	// name=, and the "name": of JSON, YAML and HTTP headers.
	assignment = pattern(`([\w.-]+)(?:\\?["'])?(?:[ \t]*=[ \t]*|:[ \t]*)`)
	// The value of these has spaces in it: "Basic x", or "a=1; b=2".
	spacedHeader = pattern(`(?i)authorization|cookie`)
	bearer       = pattern(`\bBearer[ \t]+([^\s'"]+)`)
	sqlPassword  = pattern(`(?i)\b(?:password|identified\s+by)\s+['"]`)
)

func inURLs(s string) (spans []span) {
	if !strings.Contains(s, ":") {
		return nil // each pattern needs one, and patterns are slow
	}
	for _, m := range urlPassword().FindAllStringSubmatchIndex(s, -1) {
		secret := s[m[2]:m[3]]
		// A password can look like a port and a path. Only a web address with "/@" in it is let off.
		scheme := s[:m[0]]
		isWeb := (strings.HasSuffix(scheme, "http") || strings.HasSuffix(scheme, "https")) && portAndPath().MatchString(secret)
		if inner := urlPassword().FindStringSubmatchIndex(secret + "@"); isWeb && inner != nil {
			spans = append(spans, span{m[2] + inner[2], m[3]}) // a later URL in the same word
		} else if !isWeb || !strings.HasSuffix(secret, "/") || strings.Contains(secret, "@") {
			spans = append(spans, span{m[2], m[3]})
		}
	}
	for _, m := range barePassword().FindAllStringSubmatchIndex(s, -1) {
		if m[4] < 0 && !strings.Contains(s[m[2]:m[3]], "://") {
			spans = append(spans, span{m[2], m[3]})
		}
	}
	for _, m := range otherPasswords().FindAllStringSubmatchIndex(s, -1) {
		for i := 2; i < len(m); i += 2 {
			if m[i] >= 0 {
				spans = append(spans, span{m[i], m[i+1]})
			}
		}
	}
	return spans
}

// afterNames finds the values of variables, connection strings, queries and headers.
func afterNames(s string) (spans []span) {
	if !strings.ContainsAny(s, `=:'"`) {
		return nil
	}
	for _, m := range assignment().FindAllStringSubmatchIndex(s, -1) {
		name, start := s[m[2]:m[3]], m[1]
		before := s[max(m[0]-1, 0):m[0]]
		isQueryKey := name == "key" && (before == "?" || before == "&")
		if !hides(name, s[start:]) && !isQueryKey || strings.HasSuffix(s[:m[0]], "://") {
			continue
		}
		if len(spans) == mostSecrets {
			return append(spans, span{start, len(s)})
		}
		end := wordEnd(s, start)
		switch {
		case before == "?" || before == "&":
			end = min(end, upTo(s, start, "&"))
		case before == ";": // ODBC allows spaces
			end = max(end, upTo(s, start, ";\n"))
		case strings.HasSuffix(s[:start], ": "), spacedHeader().MatchString(name): // and so does a header: "Bearer x"
			end = max(end, upTo(s, start, "'\"\n"))
		}
		spans = append(spans, span{start, end})
	}
	for _, m := range sqlPassword().FindAllStringIndex(s, -1) {
		if len(spans) >= mostSecrets {
			return append(spans, span{m[1], len(s)})
		}
		spans = append(spans, span{m[1] - 1, wordEnd(s, m[1]-1)})
	}
	return spans
}

// afterBearer finds a token under a header of any name, or of none.
func afterBearer(s string) (spans []span) {
	if strings.Contains(s, "Bearer") {
		for _, m := range bearer().FindAllStringSubmatchIndex(s, -1) {
			spans = append(spans, span{m[2], m[3]})
		}
	}
	return spans
}

// afterFlags applies the rules for separate arguments to the words of a script.
func afterFlags(s string) (spans []span) {
	var named clients
	previous := ""
	for start, current := range words(s) {
		switch {
		case current == `\`: // the line goes on
			continue
		case len(spans) == mostSecrets:
			return append(spans, span{start, len(s)})
		case named.takeSecret(previous, current):
			spans = append(spans, span{start, wordEnd(s, start)})
		case named.joined(current) > 0:
			spans = append(spans, span{start + named.joined(current), wordEnd(s, start)})
		}
		previous = strings.Trim(current, `'"`)
		named = named.after(previous[strings.LastIndexAny(previous, ";&|(`")+1:])
	}
	return spans
}

const spaces = " \t\n\f\r"

// words yields what lies between the spaces of s, each with its offset.
func words(s string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		for start := 0; start < len(s); start++ {
			end := start
			for end < len(s) && strings.IndexByte(spaces, s[end]) < 0 {
				end++
			}
			if end > start && !yield(start, s[start:end]) {
				return
			}
			start = end
		}
	}
}

// wordEnd returns the end of the shell word at start, less any ";" that ends it.
func wordEnd(s string, start int) int {
	end := start
	for end < len(s) && !strings.ContainsRune(" \t\r\n", rune(s[end])) {
		rest := s[end:]
		opening := rest[:1]
		if strings.HasPrefix(rest, `\"`) || strings.HasPrefix(rest, `\'`) {
			opening = rest[:2] // quotes within a quoted script
		}
		switch opening {
		case `\`:
			end++
		case `"`, `'`, `\"`, `\'`:
			length := quotedLength(rest[len(opening):], opening)
			switch {
			case length >= 0:
				end += length + 2*len(opening) - 1
			case end == start:
				return len(s)
			case len(rest) == len(opening) || rest[len(opening)] == ' ':
				return end // it closes a quote from before the word
			}
		}
		end++
	}
	return start + len(strings.TrimSuffix(s[start:min(end, len(s))], ";"))
}

// quotedLength returns how much of s comes before the closing quote, or -1.
func quotedLength(s, quote string) int {
	for i := 0; i < len(s); i++ {
		if strings.HasPrefix(s[i:], quote) {
			return i
		}
		if s[i] == '\\' {
			i++
		}
	}
	return -1
}

// upTo returns the place of the first of chars at or after start, or the end of s.
func upTo(s string, start int, chars string) int {
	if i := strings.IndexAny(s[start:], chars); i >= 0 {
		return start + i
	}
	return len(s)
}
