package e2e

import (
	"errors"
	"os"
	"os/exec"
	"regexp"
	"syscall"
	"time"

	"github.com/roomgate/roomgate/testkit/testutil"
)

// Process is a running command, which is killed when the test ends.
type Process struct {
	StartTime time.Time

	t      T
	cmd    *exec.Cmd
	output testutil.LockedBuffer
	exited chan struct{}
}

// StartProcess starts a command. Its output is logged if the test fails.
func StartProcess(t T, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{StartTime: time.Now(), t: t, cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = &p.output, &p.output
	RequireNoError(t, cmd.Start())
	go func() {
		_ = cmd.Wait()
		close(p.exited)
	}()
	t.Cleanup(func() {
		if p.Kill(); t.Failed() {
			output := p.GetOutput()
			t.Logf("%s, pid %d:\n%s", cmd, p.GetPID(), output[max(0, len(output)-8<<10):])
		}
	})
	return p
}

// GetPID returns the process's id.
func (p *Process) GetPID() int { return p.cmd.Process.Pid }

// GetOutput returns all that the process has written to standard output and standard error.
func (p *Process) GetOutput() string { return p.output.String() }

// WaitForOutput waits for the output to match a regular expression, and returns its last group.
func (p *Process) WaitForOutput(expression string) string {
	p.t.Helper()
	pattern := regexp.MustCompile(expression)
	var match []string
	testutil.WaitUntil(p.t, "output that matches "+expression, func() bool {
		exited := p.HasExited()
		if match = pattern.FindStringSubmatch(p.GetOutput()); match == nil && exited {
			p.t.Fatalf("the process ended without printing %s:\n%s", expression, p.GetOutput())
		}
		return match != nil
	})
	return match[len(match)-1]
}

// HasExited reports whether the process has ended.
func (p *Process) HasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// SendSignal sends a signal, such as SIGHUP or SIGSTOP.
func (p *Process) SendSignal(signal os.Signal) {
	p.t.Helper()
	if err := p.cmd.Process.Signal(signal); !errors.Is(err, os.ErrProcessDone) {
		RequireNoError(p.t, err)
	}
}

// Kill sends SIGKILL, and returns once the process has exited.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill()
	<-p.exited
}

// Wait returns the process's state once it has ended.
func (p *Process) Wait() *os.ProcessState {
	p.t.Helper()
	testutil.WaitUntil(p.t, "the process to end", p.HasExited)
	return p.cmd.ProcessState
}

// Stop sends SIGTERM, and fails the test unless the process then ends cleanly.
func (p *Process) Stop() {
	p.t.Helper()
	p.SendSignal(syscall.SIGTERM)
	if state := p.Wait(); !state.Success() {
		p.t.Fatalf("after SIGTERM: %s", state)
	}
}
