package versions

import (
	"bytes"
	"slices"
	"strings"
	"sync"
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
	text string
	// lines are parts of text, and counts has how often each occurs.
	lines  []string
	counts map[string]int
}

func essenceOf(content []byte, filter func(byte) (byte, bool)) essence {
	kept, ends := make([]byte, 0, len(content)), []int{0}
	for l := range bytes.Lines(content) {
		for _, b := range l {
			if b, keep := filter(b); keep {
				kept = append(kept, b)
			}
		}
		ends = append(ends, len(kept))
	}
	ends = slices.Compact(ends)
	e := essence{text: string(kept), counts: map[string]int{}}
	for i, end := range ends[1:] {
		l := e.text[ends[i]:end]
		if e.counts[l]++; e.counts[l] == 1 {
			e.lines = append(e.lines, l)
		}
	}
	return e
}

// A text is a content that may be compared with many others. It is loaded, and reduced to each
// essence, at most once and only if need be.
type text struct {
	// digest is "" for a missing file. bytes returns nil for that, and for a damaged version.
	digest               string
	bytes                func() []byte
	words, withoutLayout func() essence
}

func newText(digest string, load func() []byte) text {
	load = sync.OnceValue(load)
	lazily := func(filter func(byte) (byte, bool)) func() essence {
		return sync.OnceValue(func() essence { return essenceOf(load(), filter) })
	}
	return text{digest, load, lazily(wordsOnly), lazily(withoutLayout)}
}

// textOf takes nil for a missing file.
func textOf(content []byte) text {
	t := newText("", func() []byte { return content })
	if content != nil {
		t.digest = Digest(content)
	}
	return t
}

// isReformatted reports whether two texts exist, and differ in nothing but their layout.
func (t text) isReformatted(other text) bool {
	return t.bytes() != nil && other.bytes() != nil && t.withoutLayout().text == other.withoutLayout().text
}

// searchBytes bounds the text that is searched for the lines of one edit.
const searchBytes = 32 << 20

// added returns the lines that e has more often than base, or an even sample of them.
func (e essence) added(base essence) (lines []string) {
	candidates := slices.DeleteFunc(slices.Clone(e.lines), func(l string) bool { return e.counts[l] <= base.counts[l] })
	most := min(100, max(6, searchBytes/(1+len(e.text)+len(base.text))))
	for i := 0; i < len(candidates); i += 1 + len(candidates)/most {
		if strings.Count(e.text, candidates[i]) > strings.Count(base.text, candidates[i]) {
			lines = append(lines, candidates[i])
		}
	}
	return lines
}

// hasMore counts the lines that e has more often than other, or as a line of their own where that has not.
func (e essence) hasMore(other essence, lines []string) (n int) {
	for _, l := range lines {
		if e.counts[l] > other.counts[l] || strings.Count(e.text, l) > strings.Count(other.text, l) {
			n++
		}
	}
	return n
}

// isUndone reports whether now lacks the edit that turned base into wrote. That is so if a third of the
// lines that it added are gone. If it added none, a third of those that it removed must be back, or
// half of the file gone.
func isUndone(base, wrote, now text) bool {
	switch {
	case now.digest == base.digest && now.digest != wrote.digest, now.bytes() == nil:
		return true
	case now.digest == wrote.digest:
		return false
	case len(now.bytes())+len(base.bytes()) == 0:
		return true // A new file was emptied.
	}
	var after, present essence
	for _, of := range []func(text) essence{func(t text) essence { return t.words() }, func(t text) essence { return t.withoutLayout() }} {
		before := of(base)
		after, present = of(wrote), of(now)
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

// Reformatted reports whether a file differs from a saved content in nothing but its layout.
func (s Store) Reformatted(digest, path string) bool {
	return s.saved(digest).isReformatted(s.present(path))
}

// MostlyKept reports whether a file still has most of a saved content.
func (s Store) MostlyKept(digest, path string) bool {
	saved := s.saved(digest)
	return saved.bytes() != nil && !isUndone(textOf(nil), saved, s.present(path))
}
