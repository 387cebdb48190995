package samples

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/mattn/go-shellwords"

	"github.com/roomgate/roomgate/agents/roomblock"
	"github.com/roomgate/roomgate/jaibber"
	"github.com/roomgate/roomgate/jaibber/sandbox"
)

// The bounds of a command agent.
const (
	DefaultCommandTimeout = 5 * time.Minute
	maxRunningCommands    = 4
)

// CommandOptions configures a command agent.
type CommandOptions struct {
	// Timeout defaults to [DefaultCommandTimeout].
	Timeout time.Duration
	// Stderr receives the program's standard error, which is never posted. Nil discards it.
	Stderr io.Writer
}

// NewCommandAgent parses definition, HANDLE=COMMAND, and returns an agent that runs the command for
// each message, with the message as standard input and standard output as the reply. The command is
// split into arguments as by a shell, but no shell runs, and no argument comes from a message.
func NewCommandAgent(definition string, options CommandOptions) (sandbox.AgentSpec, error) {
	handle, line, _ := strings.Cut(definition, "=")
	handle = strings.ToLower(strings.TrimPrefix(strings.TrimSpace(handle), "@"))
	parser := shellwords.NewParser()
	arguments, err := parser.Parse(line)
	switch {
	case err != nil || parser.Position >= 0:
		return sandbox.AgentSpec{}, fmt.Errorf("agent %q: its command has an open quote or needs a shell; for pipes, write sh -c '...'", handle)
	case handle == "" || len(arguments) == 0:
		return sandbox.AgentSpec{}, errors.New("an agent is given as HANDLE=COMMAND, such as 'shout=tr a-z A-Z'")
	}
	if _, err := exec.LookPath(arguments[0]); err != nil {
		return sandbox.AgentSpec{}, fmt.Errorf("agent %q: %w", handle, err)
	}
	c := &command{arguments: arguments, options: options, semaphore: make(chan struct{}, maxRunningCommands)}
	c.options.Timeout = cmp.Or(options.Timeout, DefaultCommandTimeout)
	return sandbox.AgentSpec{Handle: handle, Bio: "A local program, run by the sandbox.", Respond: newResponder(c.runProgram)}, nil
}

type command struct {
	arguments []string
	options   CommandOptions
	semaphore chan struct{}
}

var errTooLong = errors.New("wrote more than the 32 KiB that a message holds")

func (c *command) runProgram(ctx context.Context, r request) response {
	select {
	case c.semaphore <- struct{}{}:
		defer func() { <-c.semaphore }()
	case <-ctx.Done():
		return response{}
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	ctx, cancel := context.WithTimeoutCause(ctx, c.options.Timeout, fmt.Errorf("was stopped after %s", c.options.Timeout))
	defer cancel()

	// The instructions ask for a parent id, which the sandbox sets for the program.
	message, _, _ := strings.Cut(r.text, roomblock.Instructions)
	output := &boundedOutput{onOverflow: func() { stop(errTooLong) }}
	program := exec.CommandContext(ctx, c.arguments[0], c.arguments[1:]...)
	program.Stdin, program.Stdout, program.Stderr = strings.NewReader(message+"\n"), output, c.options.Stderr
	program.Env = buildEnvironment(r.thread)
	program.WaitDelay = time.Second
	killProcessGroupOnCancel(program)
	err := program.Run()
	text := strings.TrimSpace(strings.ToValidUTF8(output.buffer.String(), "\uFFFD"))
	switch {
	case ctx.Err() != nil:
		return response{isError: true, text: fmt.Sprintf("The program %v.", context.Cause(ctx))}
	case err != nil && !errors.Is(err, exec.ErrWaitDelay):
		return response{isError: true, text: fmt.Sprintf("The program failed: %v.", err)}
	case text == "":
		return response{isError: true, text: "The program wrote nothing."}
	}
	return response{text: text}
}

// buildEnvironment omits the rest of this process's environment, which may hold the gateway's secrets.
func buildEnvironment(threadID string) []string {
	environment := []string{"JAIBBER_THREAD=" + threadID}
	for _, name := range []string{"PATH", "HOME", "LANG", "TMPDIR"} {
		if value, isSet := os.LookupEnv(name); isSet {
			environment = append(environment, name+"="+value)
		}
	}
	return environment
}

type boundedOutput struct {
	buffer     bytes.Buffer
	onOverflow func()
}

func (o *boundedOutput) Write(data []byte) (int, error) {
	if o.buffer.Len()+len(data) > jaibber.MaxTextBytes {
		o.onOverflow()
		return 0, errTooLong
	}
	return o.buffer.Write(data)
}
