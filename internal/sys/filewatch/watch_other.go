//go:build !linux

package filewatch

// Readers returns nil.
func Readers(string) *Watch { return nil }

// Writes returns nil.
func Writes(string) *Watch { return nil }

// Writers returns nil.
func Writers([]string, func()) *Watch { return nil }
