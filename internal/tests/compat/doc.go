// Package compat tests an upgrade: that this version opens what each earlier release has
// stored, and takes over what it left running. It builds the releases from git history.
package compat
