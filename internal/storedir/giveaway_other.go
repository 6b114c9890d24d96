//go:build !unix

package storedir

// giveAway has nothing to do where a new store inherits its directory's access list.
func giveAway(string) {}
