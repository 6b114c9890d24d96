package versions

import (
	"bytes"
	"slices"
)

// This file tells a change that destroys an edit from one that keeps it, such as a formatter's. A
// wrong answer costs a message too many or too few, and never a version.

// wordsOnly keeps letters, in lower case, and digits. Formatters change much else, and seldom those.
func wordsOnly(b byte) (byte, bool) {
	if 'A' <= b && b <= 'Z' {
		return b + 'a' - 'A', true
	}
	return b, 'a' <= b && b <= 'z' || '0' <= b && b <= '9' || b >= 0x80
}

// withoutLayout drops only white space, and the punctuation that is a matter of style.
func withoutLayout(b byte) (byte, bool) {
	switch b {
	case ' ', '\t', '\r', '\n', '"', '\'', '`', ';', ',', '(', ')':
		return b, false
	}
	return b, true
}

// An essence is what a filter leaves of a content, with no break between its lines, since a formatter
// may join or split them.
type essence struct {
	text []byte
	// lines are parts of text, and counts has how often each occurs.
	lines  [][]byte
	counts map[string]int
}

func essenceOf(content []byte, filter func(byte) (byte, bool)) essence {
	e := essence{text: make([]byte, 0, len(content)), counts: map[string]int{}}
	for l := range bytes.Lines(content) {
		start := len(e.text)
		for _, b := range l {
			if b, keep := filter(b); keep {
				e.text = append(e.text, b)
			}
		}
		if kept := e.text[start:]; len(kept) > 0 {
			if e.counts[string(kept)]++; e.counts[string(kept)] == 1 {
				e.lines = append(e.lines, kept)
			}
		}
	}
	return e
}

// searchBytes bounds the text that is searched for the lines of one edit.
const searchBytes = 32 << 20

// added returns the lines that e has more often than base, or an even sample of them.
func (e essence) added(base essence) (lines [][]byte) {
	candidates := slices.DeleteFunc(slices.Clone(e.lines), func(l []byte) bool { return e.counts[string(l)] <= base.counts[string(l)] })
	most := min(100, max(6, searchBytes/(1+len(e.text)+len(base.text))))
	for i := 0; i < len(candidates); i += 1 + len(candidates)/most {
		if bytes.Count(e.text, candidates[i]) > bytes.Count(base.text, candidates[i]) {
			lines = append(lines, candidates[i])
		}
	}
	return lines
}

// hasMore counts the lines that e has more often than other, or as a line of their own where that has not.
func (e essence) hasMore(other essence, lines [][]byte) (n int) {
	for _, l := range lines {
		if e.counts[string(l)] > other.counts[string(l)] || bytes.Count(e.text, l) > bytes.Count(other.text, l) {
			n++
		}
	}
	return n
}

// isUndone reports whether now lacks the edit that turned base into wrote. That is so if a third of the
// lines that it added are gone. If it added none, a third of those that it removed must be back, or
// half of the file gone. A nil content is a missing file.
func isUndone(base, wrote, now []byte) bool {
	if now == nil || bytes.Equal(now, wrote) || bytes.Equal(now, base) {
		return now == nil || !bytes.Equal(now, wrote)
	}
	var after, present essence
	for _, filter := range []func(byte) (byte, bool){wordsOnly, withoutLayout} {
		before := essenceOf(base, filter)
		after, present = essenceOf(wrote, filter), essenceOf(now, filter)
		if added := after.added(before); len(added) > 0 {
			return 3*(len(added)-present.hasMore(before, added)) >= len(added)
		}
		if removed := before.added(after); len(removed) > 0 {
			if 3*present.hasMore(after, removed) >= len(removed) {
				return true
			}
			break
		}
	}
	all := after.added(essence{})
	return 2*present.hasMore(essence{}, all) < len(all)
}

func isSameBut(filter func(byte) (byte, bool), a, b []byte) bool {
	return bytes.Equal(essenceOf(a, filter).text, essenceOf(b, filter).text)
}

// Reformatted reports whether a file differs from a saved content in nothing but its layout.
func (s Store) Reformatted(digest, path string) bool {
	saved, err := s.load(digest)
	now, mode, readErr := s.readTarget(path)
	return err == nil && readErr == nil && mode != 0 && isSameBut(withoutLayout, saved, now)
}

// MostlyKept reports whether a file still has most of a saved content.
func (s Store) MostlyKept(digest, path string) bool {
	saved, err := s.load(digest)
	now, _, readErr := s.readTarget(path)
	return err == nil && readErr == nil && !isUndone(nil, saved, now)
}
