package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheReferenceIsUpToDate(t *testing.T) {
	page, err := os.ReadFile(filepath.Join("..", "..", "..", "docs", "cli.md"))
	require.NoError(t, err)
	require.Equal(t, reference(), string(page), "run `make docs`")
}

// A transcript under a heading that names no command would never be played.
func TestEveryTranscriptIsInTheReference(t *testing.T) {
	page := reference()
	for line := range strings.Lines(transcripts) {
		require.Contains(t, page, "\n"+line)
	}
}
