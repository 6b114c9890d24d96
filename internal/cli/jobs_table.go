package cli

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/fencepost/fencepost/attempt"
	"github.com/fencepost/fencepost/internal/termtext"
)

// jobsTable fits a terminal of that many columns. With 0 columns, no line is broken or cut.
func jobsTable(jobs []attempt.JobStatus, now time.Time, columns int) string {
	if len(jobs) == 0 {
		return "no jobs"
	}
	var rows [][]string
	for _, j := range jobs {
		rows = append(rows, jobRow(j, now))
	}
	lines := strings.Split(table([]string{"HEALTH", "LAST SUCCESS", "LAST TRY", "TOOK", "MEMORY", "DISK"}, rows), "\n")
	widest := 0
	for _, line := range lines {
		widest = max(widest, len(line))
	}
	// A name is never cut. One that leaves no room for the rest gets a line of its own.
	nameWidth := len("JOB")
	var troubled []string
	for _, j := range jobs {
		if columns == 0 || len(j.RunID)+2+widest <= columns {
			nameWidth = max(nameWidth, len(j.RunID))
		}
	}
	out := []string{fmt.Sprintf("%-*s  %s", nameWidth, "JOB", lines[0])}
	for i, j := range jobs {
		name := j.RunID
		if len(name) > nameWidth {
			out, name = append(out, name), ""
		}
		out = append(append(out, fmt.Sprintf("%-*s  %s", nameWidth, name, lines[i+1])), jobDetails(j, now, columns)...)
		if j.Health.NeedsAttention() {
			troubled = append(troubled, j.RunID)
		}
	}
	if columns > 0 && len(out) > 20 { // The worst may have left the screen.
		const mostNamed = 10
		out = append(out, fmt.Sprintf("jobs that need attention, listed first: %d of %d", len(troubled), len(jobs)))
		if len(troubled) > mostNamed {
			troubled = append(troubled[:mostNamed], "...")
		}
		for _, line := range wrapWords(strings.Join(troubled, " "), columns) {
			out = append(out, strings.TrimSpace(line))
		}
	}
	return strings.Join(out, "\n")
}

func jobRow(j attempt.JobStatus, now time.Time) []string {
	success, try, took, memory := "never", "never", "", ""
	if j.LastSuccess != nil {
		success = ago(j.LastSuccess.EndedAt, now)
	}
	if r := j.LastTry; r != nil {
		try = describeTry(j, now)
		if d, ok := durationOf(*r); ok && d < time.Second {
			took = "<1s"
		} else if ok {
			took = strings.NewReplacer(" min", "m", " days", "d", " ", "").Replace(span(d))
		}
		if r.Usage != nil {
			memory = roughSize(r.Usage.PeakBytes)
		}
	}
	return []string{string(j.Health), success, try, took, memory, roughSize(j.DiskBytes)}
}

func describeTry(j attempt.JobStatus, now time.Time) string {
	r := j.LastTry
	outcome := cmp.Or(string(r.Cause), string(r.State))
	switch {
	case r.State == attempt.StateOpen && !r.StartedAt.IsZero() && (j.Health == attempt.HealthRunning || j.Health == attempt.HealthOverdue || orZero(r.Alive)):
		return "running for " + span(now.Sub(r.StartedAt))
	case j.Health == attempt.HealthFailed && r.Succeeded():
		return "start refused"
	case r.Publication != nil && r.Publication.Published:
		outcome = "published"
	case r.State == attempt.StateFinished:
		outcome = fmt.Sprintf("exit %d", *r.ExitCode)
	}
	if at := cmp.Or(r.EndedAt, r.StartedAt); !at.IsZero() {
		return ago(at, now) + ", " + outcome
	}
	return outcome
}

// jobDetails returns the lines below a job's own.
func jobDetails(j attempt.JobStatus, now time.Time, columns int) (lines []string) {
	lines = wrapWords(termtext.Escape(termtext.Cut(j.Reason)), columns)
	if j.RefusedStarts > 0 {
		lines = append(lines, fmt.Sprintf("  refused starts: %d", j.RefusedStarts))
	}
	if !j.RevertedAt.IsZero() {
		lines = append(lines, "  last revert: "+ago(j.RevertedAt, now))
	}
	for _, line := range j.LogTail {
		text := []rune("  | " + termtext.Escape(strings.ReplaceAll(line, "\t", " ")))
		if most := max(cmp.Or(columns, 500), 20); len(text) > most {
			text = append(text[:most-3], []rune("...")...)
		}
		lines = append(lines, string(text))
	}
	if j.Next != nil { // It is never broken, so that it can be copied.
		words := make([]string, len(j.Next))
		for i, word := range j.Next {
			words[i] = shellWord(word)
		}
		lines = append(lines, "  next: "+strings.Join(words, " "))
	}
	return lines
}

// wrapWords indents text, and breaks it between words.
func wrapWords(text string, columns int) (lines []string) {
	for word := range strings.FieldsSeq(text) {
		if last := len(lines) - 1; last >= 0 && (columns == 0 || len(lines[last])+1+len(word) <= columns) {
			lines[last] += " " + word
		} else {
			lines = append(lines, "  "+word)
		}
	}
	return lines
}

// shellWord quotes a word for a shell. One with a control character takes $'...', as bash and zsh have it.
func shellWord(word string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./:,@+"
	switch {
	case strings.Trim(word, plain) == "":
		return word
	case termtext.Escape(word) == word:
		return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	return "$'" + termtext.Escape(strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(word)) + "'"
}

func ago(t, now time.Time) string {
	if t.IsZero() {
		return "undated"
	}
	return span(now.Sub(t)) + " ago"
}

// span gives a duration in the largest unit of which it has two.
func span(d time.Duration) string {
	switch {
	case d >= 2*day:
		return fmt.Sprintf("%d days", d/day)
	case d >= 2*time.Hour:
		return fmt.Sprintf("%d h", d/time.Hour)
	case d >= 2*time.Minute:
		return fmt.Sprintf("%d min", d/time.Minute)
	}
	return fmt.Sprintf("%d s", max(d, 0)/time.Second)
}

func roughSize(bytes int64) string {
	size, units := float64(bytes), []string{"B", "KB", "MB", "GB", "TB", "PB", "EB"}
	for ; size >= 999.5; units = units[1:] {
		size /= 1000
	}
	if size < 9.95 && units[0] != "B" {
		return fmt.Sprintf("%.1f %s", size, units[0])
	}
	return fmt.Sprintf("%.0f %s", size, units[0])
}
