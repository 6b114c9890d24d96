// Package attempt runs a command as one attempt of a job, and starts the next attempt
// only after proof that the one before it, with every process that it started, can
// never write again.
//
//	store, err := attempt.Open(dir)
//	...
//	report, err := store.Run(ctx, "build", exec.Command("make"), attempt.Options{})
//
// [Store.Start] and [Store.Attach] return a [Job] instead, which a service can signal, stop
// and wait for, also after it has restarted.
//
// A job with an id is a run, and its attempts are numbered by epoch. The store is the
// one that the fencepost command uses, so each recovers the other's attempts. No
// fencepost binary is needed. The package installs no signal handler, prints nothing,
// and leaves the program's other children alone. Any number of runs may go on at once.
//
// # The keeper
//
// Each attempt has a keeper: a process that starts the command, adopts whatever that
// leaves behind, and holds the attempt's fence until all of it is gone, even if your
// program is killed. The keeper is your own program, executed again. This package's
// init function takes that process over and never returns, so main does not run in it.
//
// Some initialization does run there first: that of the packages which this one
// imports, and of any other that Go happens to initialize earlier. It cannot change the job: the
// command's streams, directory, environment and umask are passed apart from the keeper's own, and
// a start fails if the keeper is not ready within ten seconds. If an init function must not run
// twice at all, as when it opens a port, set Options.Keeper.
//
// Arguments alone cannot make a program a keeper, and a program that is set-user-id or
// set-group-id never becomes one: there [Store.Run] fails with [errors.ErrUnsupported].
// The package must be linked into the executable itself, not into a plugin or a C library.
//
// # What is not promised
//
//   - Work that the command hands to a server, such as a database or a container engine, is
//     waited for only if this package stops the command, and only until the server hangs up; see
//     Options.Drain. A [Cover] stops that work after any ending. A worker there can also call [Join].
//   - Where no control group can be had, a process is missed if its keeper is killed and it has
//     shed every mark, as under sudo. Options.Isolate closes that gap.
//   - An attempt may have done any part of its work before it was interrupted. A retry
//     must cope with that.
//   - The store must be on a local disk, and its users must trust one another. Package
//     etcdstore has a Store for several hosts.
//   - On macOS a proof covers only processes that hold the fence; see [ProofHolders]. On
//     Windows [Open] fails with [errors.ErrUnsupported].
package attempt
