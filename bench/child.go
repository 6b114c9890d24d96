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

func start(argv ...string) *child {
	c := &child{cmd: exec.Command(argv[0], argv[1:]...)}
	c.cmd.Stderr = os.Stderr
	c.in, c.out = must(c.cmd.StdinPipe()), json.NewDecoder(must(c.cmd.StdoutPipe()))
	check(c.cmd.Start())
	return c
}

func startRole(args ...string) *child {
	return start(append([]string{must(os.Executable()), roleArg}, args...)...)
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

// does makes a contender of a peer's operation. The peer keeps the time itself.
func (c *child) does(op string) contender {
	type request struct {
		Op string `json:"op"`
		N  int    `json:"n"`
	}
	return func(n int) samples {
		send(c.in, request{op, n})
		return receive[samples](c.out)
	}
}
