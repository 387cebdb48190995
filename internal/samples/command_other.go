//go:build !unix

package samples

import "os/exec"

// killProcessGroupOnCancel keeps the default, which kills only the program itself.
func killProcessGroupOnCancel(*exec.Cmd) {}
