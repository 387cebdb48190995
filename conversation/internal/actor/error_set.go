package actor

import (
	"strings"

	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/internal/maputil"
	"github.com/roomgate/roomgate/conversation/storage"
)

const (
	// ErrorsRecordID is the id of a room's [ErrorSet] in the States table, and its tag while it is not empty.
	ErrorsRecordID = "errors"
	// ReportPrefix starts the key of an error that describes a past event, so only `retry` clears it.
	ReportPrefix          = "report/"
	deadLetterErrorPrefix = ReportPrefix + "input/"
	maxErrorCount         = 200
)

// ErrorSet holds the errors in a room's status that belong to no task.
type ErrorSet struct {
	ByKey map[string]*feed.ActiveError `json:"errors,omitempty"`

	tx *Tx
}

// GetRecordKey implements [Document].
func (s *ErrorSet) GetRecordKey() (storage.Table, string, string) {
	if len(s.ByKey) == 0 {
		return storage.States, ErrorsRecordID, ""
	}
	return storage.States, ErrorsRecordID, ErrorsRecordID
}

// Set shows an error until Clear is called with key. subject and reason must contain nobody's text.
func (s *ErrorSet) Set(key, subject, reason string) {
	previous := s.ByKey[key]
	if previous != nil && previous.Reason == reason || previous == nil && len(s.ByKey) >= maxErrorCount {
		return
	}
	activeError := &feed.ActiveError{Subject: subject, Reason: reason, Since: s.tx.Now}
	if previous != nil {
		activeError.Since = previous.Since
	}
	maputil.Set(&s.ByKey, key, activeError)
	s.tx.Save(s)
	s.tx.Env.Log.Warn("a room has an error; see `roomgate status`", "room", s.tx.Name, "subject", subject, "reason", reason)
}

// Clear removes the error with key, if there is one.
func (s *ErrorSet) Clear(key string) {
	if s.ByKey[key] != nil {
		delete(s.ByKey, key)
		s.tx.Save(s)
	}
}

// ListSuffixes returns the rest of each key that starts with prefix.
func (s *ErrorSet) ListSuffixes(prefix string) (suffixes []string) {
	for key := range s.ByKey {
		if suffix, found := strings.CutPrefix(key, prefix); found {
			suffixes = append(suffixes, suffix)
		}
	}
	return suffixes
}

// ClearPrefix removes the errors whose keys start with prefix.
func (s *ErrorSet) ClearPrefix(prefix string) {
	for _, suffix := range s.ListSuffixes(prefix) {
		s.Clear(prefix + suffix)
	}
}

// ReportLoss shows that something was dropped, until an admin runs `retry`.
func (s *ErrorSet) ReportLoss(subject, reason string) {
	s.Set(ReportPrefix+subject+"/"+reason, subject, reason+" `roomgate retry` clears this report.")
}
