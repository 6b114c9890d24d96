// Command floor does the least that a wrapper with a keeper can: it starts itself once, and then
// true. Its argument is the number of syncs to make first.
package main

import (
	"errors"
	"os"
	"os/exec"
	"strconv"
)

func main() {
	if err := run(); err != nil {
		panic(err)
	}
}

func run() error {
	if os.Args[1] == "keeper" {
		return exec.Command("true").Run()
	}
	syncs, err := strconv.Atoi(os.Args[1])
	for ; syncs > 0 && err == nil; syncs-- {
		var f *os.File
		if f, err = os.OpenFile("synced", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600); err == nil {
			_, err = f.WriteString("record\n")
			err = errors.Join(err, f.Sync(), f.Close())
		}
	}
	return errors.Join(err, exec.Command("/proc/self/exe", "keeper").Run())
}
