//go:build linux

package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"
	"slices"

	"github.com/roomgate/roomgate/internal/test/e2e"
)

// scope owns what one run starts, as a test would.
type scope struct {
	cleanups []func()
	cause    any
}

type failure string

// runInScope runs body, and cleans up even if it fails.
func runInScope(body func(*scope)) {
	s := &scope{}
	defer func() {
		cause := recover()
		s.cause = cmp.Or(cause, s.cause)
		for _, cleanup := range slices.Backward(s.cleanups) {
			cleanup()
		}
		if s.cause != nil {
			panic(s.cause)
		}
	}()
	body(s)
}

func (*scope) Helper() {}

func (*scope) Context() context.Context { return context.Background() }

func (s *scope) Cleanup(cleanup func()) { s.cleanups = append(s.cleanups, cleanup) }

func (s *scope) Failed() bool { return s.cause != nil }

// recordFailure is Fatalf for a cleanup function, which must not prevent the others from running.
func (s *scope) recordFailure(format string, values ...any) {
	s.cause = failure(fmt.Sprintf(format, values...))
}

func (*scope) Logf(format string, values ...any) { log.Printf(format, values...) }

func (*scope) Fatalf(format string, values ...any) { panic(failure(fmt.Sprintf(format, values...))) }

func (*scope) Skip(values ...any) { panic(failure(fmt.Sprint(values...))) }

func (s *scope) TempDir() string {
	directory, err := os.MkdirTemp("", "roomgate-bench")
	e2e.RequireNoError(s, err)
	s.Cleanup(func() { _ = os.RemoveAll(directory) })
	return directory
}
