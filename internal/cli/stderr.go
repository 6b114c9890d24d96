package cli

import (
	"bytes"
	"io"
	"sync"
	"time"
)

// messageWait is how long a wrapper waits for stderr to take a message.
const messageWait = time.Second

// An impatientWriter is a wrapper's stderr. The command may have filled that pipe, and nobody
// may be reading it, which must keep the wrapper neither from its work nor from its exit. So a
// message that is not taken in time goes out later, in order, if the wrapper still runs.
type impatientWriter struct {
	to io.Writer

	mu sync.Mutex
	// last is closed once the latest message is out. It is nil before the first.
	last chan struct{}
}

func (w *impatientWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	message, earlier, written := bytes.Clone(p), w.last, make(chan struct{})
	w.last = written
	go func() {
		defer close(written)
		if earlier != nil {
			<-earlier
		}
		_, _ = w.to.Write(message) // a message that cannot be written changes no status
	}()
	select {
	case <-written:
	case <-time.After(messageWait):
	}
	return len(p), nil
}
