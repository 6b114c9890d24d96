package outputlog

import (
	"errors"
	"os"
)

// duplicate fails: only attempts keep a log, and Windows has none.
func duplicate(*os.File, string) (*os.File, error) { return nil, errors.ErrUnsupported }

func readNow(*os.File, []byte) int { return 0 }
