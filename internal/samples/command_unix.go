//go:build unix

package samples

import (
	"os/exec"
	"syscall"
)

// killProcessGroupOnCancel gives the program a process group, so that cancellation also kills its children.
func killProcessGroupOnCancel(program *exec.Cmd) {
	program.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	program.Cancel = func() error { return syscall.Kill(-program.Process.Pid, syscall.SIGKILL) }
}
