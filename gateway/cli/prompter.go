package cli

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

// prompter reads answers from the terminal. Without a terminal, each answer is its default.
type prompter struct {
	cmd *cobra.Command
	// lines is nil in non-interactive mode.
	lines    *bufio.Reader
	terminal *os.File
}

func newPrompter(cmd *cobra.Command) *prompter {
	file, isFile := cmd.InOrStdin().(*os.File)
	if isFile && !term.IsTerminal(int(file.Fd())) {
		return &prompter{}
	}
	return &prompter{cmd: cmd, lines: bufio.NewReader(cmd.InOrStdin()), terminal: file}
}

func (a *prompter) promptText(question, fallback string) (string, error) {
	if fallback != "" {
		question += " [" + fallback + "]"
	}
	answer, err := a.readAnswer(question, func() (string, error) { return a.lines.ReadString('\n') })
	return cmp.Or(answer, fallback), err
}

func (a *prompter) promptSecret(question string) (string, error) {
	if a.terminal == nil {
		return a.promptText(question, "")
	}
	descriptor := int(a.terminal.Fd())
	state, err := term.GetState(descriptor)
	if err != nil {
		return "", err
	}
	// After Ctrl-C, ReadPassword does not return, which would leave terminal echo disabled.
	defer func() {
		_ = term.Restore(descriptor, state)
		a.cmd.PrintErrln()
	}()
	return a.readAnswer(question+" (hidden)", func() (string, error) {
		secret, err := term.ReadPassword(descriptor)
		return string(secret), err
	})
}

func (a *prompter) promptConfirmation(question string) (bool, error) {
	answer, err := a.promptText(question+" (y/n)", "n")
	return strings.EqualFold(answer, "y") || strings.EqualFold(answer, "yes"), err
}

func (a *prompter) readAnswer(question string, readLine func() (string, error)) (string, error) {
	if a.lines == nil {
		return "", nil
	}
	a.cmd.PrintErr(question + ": ")
	var line string
	done := make(chan error, 1)
	go func() {
		var err error
		line, err = readLine()
		done <- err
	}()
	select {
	case <-a.cmd.Context().Done():
		return "", errors.New("interrupted")
	case err := <-done:
		if errors.Is(err, io.EOF) {
			err = nil
		}
		return strings.TrimSpace(line), err
	}
}
