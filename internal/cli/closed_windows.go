package cli

import "os"

// wasClosed is false on Windows, where using a missing stream is an error already.
func wasClosed(*os.File) bool { return false }
