// Package settings defines how an app or an agent back end reports problems with its part of the config.
package settings

// FieldError is an invalid setting.
type FieldError struct {
	// Key is the YAML key, dotted if nested, so that the error gets its line.
	Key string
	// Message never quotes a secret.
	Message string
	Hint    string
}

// Diagnostic is one result of `roomgate doctor`.
type Diagnostic struct {
	Subject string `json:"subject"`
	Detail  string `json:"detail"`
	// Hint says how to fix the problem. It is empty if there is none.
	Hint string `json:"remedy,omitempty"`
	// Optional reports that only an extra is missing, so the result is a warning.
	Optional bool `json:"optional,omitempty"`
}
