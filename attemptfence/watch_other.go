//go:build !linux

package attemptfence

func watchReaders(string) *watch { return nil }
