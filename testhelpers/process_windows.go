package testhelpers

import (
	"testing"

	"golang.org/x/sys/windows"
)

// AwaitAsleep has nothing to wait for on Windows, where no test signals a shell.
func AwaitAsleep(testing.TB, int) {}

// UnderWine reports whether this Windows program runs under Wine.
func UnderWine() bool {
	return windows.NewLazySystemDLL("ntdll.dll").NewProc("wine_get_version").Find() == nil
}
