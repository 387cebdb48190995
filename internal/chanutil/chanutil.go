// Package chanutil has the channel helper that the standard library lacks.
package chanutil

// TrySend sends value on channel, or discards it if the send would block.
func TrySend[T any](channel chan<- T, value T) {
	select {
	case channel <- value:
	default:
	}
}
