// Package attemptfence proves that an old attempt at some work can no longer write.
//
// Each attempt has a fence: a one-row SQLite file, made by [Create] and named from
// then on by its [Identity]. Every process that works for the attempt takes a
// [Hold], a read lock that the kernel keeps until the process releases it or ends.
// [TryFence] and [Fence] close the fence, which succeeds only while nobody holds
// it and can never be undone. After that no hold is granted again, so the work
// may be retried.
//
// A nil error always means proof. The outcomes that are not proof, [ErrHeld],
// [ErrBusy] and [ErrFenced], are errors, and so is every doubt about the file.
//
// # What a fence does not promise
//
//   - It shows that protected work cannot resume, not that any process is dead.
//   - It covers only processes that hold it, or that inherited [Hold.Share].
//   - A hold ends when its process calls exec, as well as when it exits.
//   - It trusts every process of the same user, and needs a local file system
//     with working fcntl locks.
//   - Outside Linux, a process that opens and closes a fence file by other means
//     loses its lock on it without notice. There, only lstat a held fence.
//
// On Windows every call that would touch a file returns an error that matches
// [errors.ErrUnsupported].
package attemptfence
