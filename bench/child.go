package main

import (
	"encoding/json"
	"io"
	"os"
	"os/exec"
)

// roleArg makes this program one of its own child processes.
const roleArg = "role"

var roles = map[string]func(args []string){"hold": holdRole, "holds": holdsRole, "contend": contendRole}

// A child is a process that exchanges JSON values with the benchmark.
type child struct {
	cmd *exec.Cmd
	in  io.WriteCloser
	out *json.Decoder
}

func start(cmd *exec.Cmd) *child {
	c := &child{cmd: cmd}
	c.cmd.Stderr = os.Stderr
	c.in, c.out = must(c.cmd.StdinPipe()), json.NewDecoder(must(c.cmd.StdoutPipe()))
	check(c.cmd.Start())
	return c
}

func startRole(args ...string) *child {
	return start(exec.Command(must(os.Executable()), append([]string{roleArg}, args...)...))
}

func send[T any](w io.Writer, value T) { check(json.NewEncoder(w).Encode(value)) }

func receive[T any](d *json.Decoder) (value T) {
	check(d.Decode(&value))
	return value
}

func (c *child) finish() {
	check(c.in.Close())
	check(c.cmd.Wait())
}

// does makes a contender of a child's operation on that many bytes. The child keeps the time itself.
func (c *child) does(op string, bytes int) contender {
	type request struct {
		Op    string `json:"op"`
		N     int    `json:"n"`
		Bytes int    `json:"bytes"`
	}
	return func(n int) samples {
		send(c.in, request{op, n, bytes})
		return receive[samples](c.out)
	}
}
