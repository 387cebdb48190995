// Package faults holds tests that kill, suspend and limit the real binary under load, on every
// surface, and check that no request is lost, repeated, misplaced or leaked. They run on Linux.
//
// The default sizes suit CI. bench/README.md has the commands for the published figures.
// Name a platform to run only its cases, as in -run 'TestKillAtEachStep/discord'.
package faults
