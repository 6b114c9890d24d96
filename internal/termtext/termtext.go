// Package termtext keeps users' text from acting on a terminal, or flooding it.
package termtext

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Escape spells out whatever in s a terminal could take for a command.
func Escape(s string) string {
	var out strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if unicode.IsGraphic(r) && (r != utf8.RuneError || size > 1) {
			out.WriteString(s[:size])
		} else {
			out.WriteString(strings.Trim(strconv.QuoteToASCII(s[:size]), `"`))
		}
		s = s[size:]
	}
	return out.String()
}

// Cut shortens a message that repeats a huge value. It keeps both ends of what it cuts,
// since a message has its subject at the start and its cause at the end.
func Cut(message string) string {
	const longestWord, longestMessage = 1500, 8000
	if len(message) <= longestWord {
		return message
	}
	words := strings.Split(message, " ")
	for i, word := range words {
		if len(word) > longestWord {
			words[i] = ends(word, 60)
		}
	}
	if message = strings.Join(words, " "); len(message) > longestMessage {
		return ends(message, 300)
	}
	return message
}

// ends returns about size bytes from each end of s, and splits no character.
func ends(s string, size int) string {
	return strings.ToValidUTF8(s[:size], "") + "..." + strings.ToValidUTF8(s[len(s)-size:], "")
}

// List joins the first few items with commas, and says how many more there are.
func List(items []string, most int) string {
	if len(items) <= most {
		return strings.Join(items, ", ")
	}
	return strings.Join(items[:most], ", ") + ", and " + strconv.Itoa(len(items)-most) + " more"
}
