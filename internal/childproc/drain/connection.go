package drain

import (
	"fmt"
	"slices"
	"strings"

	"github.com/fencepost/fencepost/internal/termtext"
)

// A Connection is one that a tree had to a server. Its JSON is a stored format.
type Connection struct {
	// Peer is the server's address, or the path of its socket. It is [UnknownPeer] for sockets
	// that could not be copied, and empty if it is not even known whether the client had any.
	Peer string `json:"peer"`
	// Command is the start of the client's command line, without its secrets.
	Command string `json:"command"`
	// Why is set if the connection was given up on, and says why.
	Why string `json:"why,omitempty"`
}

// UnknownPeer is the Peer of a socket that was seen, but could not be copied.
const UnknownPeer = "unknown"

// WasSeen is false for a connection that may never have existed. Where no socket can be seen, as
// on macOS, every stop leaves such a one, so it is recorded but not warned of.
func (c Connection) WasSeen() bool { return c.Peer != "" }

// A State is how a drain stands. Its JSON is a stored format.
type State struct {
	// Open are the connections whose servers have not hung up.
	Open []Connection `json:"open,omitempty"`
	// GivenUp are those of which nothing more can be learned.
	GivenUp []Connection `json:"givenUp,omitempty"`
}

// Equal reports whether two states list the same connections.
func (s State) Equal(other State) bool {
	return slices.Equal(s.Open, other.Open) && slices.Equal(s.GivenUp, other.GivenUp)
}

// Ended returns every connection that was given up on, for a drain whose keeper is gone.
func (s State) Ended() []Connection {
	all := slices.Clone(s.GivenUp)
	for _, c := range s.Open {
		c.Why = "its keeper was killed"
		all = append(all, c)
	}
	return all
}

// Describe lists connections for a message. The text is not escaped.
func Describe(connections []Connection) string {
	var names []string
	for _, c := range connections {
		const longestCommand = 50
		if len(c.Command) > longestCommand {
			c.Command = strings.ToValidUTF8(c.Command[:longestCommand], "") + "..."
		}
		name := fmt.Sprintf("%s (of %s)", c.Peer, c.Command)
		if c.Peer == "" || c.Peer == UnknownPeer {
			name = "the connections of " + c.Command
		}
		if c.Why != "" {
			name += ", because " + c.Why
		}
		names = append(names, name)
	}
	return termtext.List(names, 4)
}

// GaveUp is how a message says that these connections were given up on.
func GaveUp(connections []Connection) string {
	return "a server may still be at work, since the drain gave up on " + Describe(connections)
}

// StillAtWork is how a message says that these connections are open.
func StillAtWork(open []Connection) string {
	if len(open) == 0 {
		return "a server has not hung up, and may still be at work"
	}
	return "the server at " + Describe(open) + " has not hung up, and may still be at work"
}
