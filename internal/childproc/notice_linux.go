package childproc

import "golang.org/x/sys/unix"

// Whoever stops a tree from outside first gives notice to the keepers in it, which
// would otherwise take a polite exit for success. A signal could be noticed after
// that exit. A limit is set before the call returns, and Linux ignores this one.
const (
	noticeLimit = unix.RLIMIT_RSS
	noticeValue = 1 // no shell sets less than a KiB
)

func (p Process) giveNotice() {
	var limit unix.Rlimit
	if unix.Prlimit(p.Pid, noticeLimit, nil, &limit) == nil {
		limit.Cur = noticeValue
		_ = unix.Prlimit(p.Pid, noticeLimit, &limit, nil)
	}
}

// UnderNotice reports whether another process has begun to stop this keeper's tree.
func UnderNotice() bool {
	var limit unix.Rlimit
	return unix.Getrlimit(noticeLimit, &limit) == nil && limit.Cur == noticeValue
}
