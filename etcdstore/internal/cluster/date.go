package cluster

import (
	"strconv"
	"time"
)

// Date returns the value of a renewal's key, which is the date in Unix nanoseconds. etcd keeps
// every value until it is compacted, so a renewal stores nothing else.
func Date(t time.Time) string { return strconv.FormatInt(t.UnixNano(), 10) }

// DateOf reads such a value. One that is damaged reads as long ago, which is safe: a renewal
// counts by its revision, and an old date only makes others watch for the next.
func DateOf(value []byte) time.Time {
	nanos, err := strconv.ParseInt(string(value), 10, 64)
	if err != nil {
		nanos = 0
	}
	return time.Unix(0, nanos).UTC()
}
