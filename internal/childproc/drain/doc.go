// Package drain waits until the servers that a stopped tree was talking to have hung up.
//
// Killing a client does not stop the request that it has sent. But most servers read from a
// connection only between requests, so they notice its end only once they are done:
//
//  1. Before the tree is signalled, its keeper copies the tree's connections. They now outlive it.
//  2. Once no process of the tree has a connection any more, the keeper closes its sending half,
//     which the server cannot tell from the client's close.
//  3. The keeper discards what the server sends, until the server closes its half too.
//
// It takes Linux 5.6, and the right to trace the tree's processes. Without those, a drain only
// records what it had to give up on.
package drain
