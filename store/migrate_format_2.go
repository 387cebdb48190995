package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/roomgate/roomgate/conversation/storage"
)

// This file maps each format 1 document to format 2. It must not use the engine's types, which change.

// jsonObject keeps the values of a document encoded, so that those that are not converted stay exact.
type jsonObject map[string]json.RawMessage

// keyRenames maps old keys to new keys.
type keyRenames map[string]string

func (o jsonObject) renameKeys(renames keyRenames) {
	for oldKey, newKey := range renames {
		if value, found := o[oldKey]; found {
			delete(o, oldKey)
			o[newKey] = value
		}
	}
}

// decodeField decodes the value of key into target. A missing key leaves target unchanged.
func (o jsonObject) decodeField(key string, target any) error {
	if o[key] == nil {
		return nil
	}
	return json.Unmarshal(o[key], target)
}

// encodeJSON encodes a value that consists of strings, numbers and already decoded JSON, which cannot fail.
func encodeJSON(value any) json.RawMessage {
	encoded, _ := json.Marshal(value)
	return encoded
}

var turnRenames = keyRenames{
	"aside": "contextOnly", "thread": "session", "round": "sessionAttempt", "repeats": "resendCount",
	"told": "noticeSent", "overdue": "nextNoticeAt", "retold": "noticeCount",
}

// forwardConversions has the task kind and the renames for each format 1 forward operation.
var forwardConversions = map[string]struct {
	kind    string
	renames keyRenames
}{
	"":           {"turn", turnRenames},
	"hire":       {"turn", turnRenames},
	"ask-parent": {"parent_request", keyRenames{"thread": "session"}},
	"resolve":    {"end_session", keyRenames{"thread": "session"}},
	"resume":     {"resume_session", keyRenames{"thread": "session"}},
	"cancel":     {"cancel_hire", keyRenames{"task": "hireID"}},
	"rate":       {"rating", keyRenames{"task": "hireID", "thread": "agentID"}},
	"list":       {"agent_list", keyRenames{"text": "skill", "answers": "replyToID"}},
}

func convertTask(record *migratedRecord) ([]migratedRecord, error) {
	task := record.doc
	var forward, delivery, alarm jsonObject
	var queue, operation string
	if err := errors.Join(task.decodeField("forward", &forward), task.decodeField("delivery", &delivery),
		task.decodeField("alarm", &alarm), task.decodeField("lane", &queue), forward.decodeField("op", &operation)); err != nil {
		return nil, err
	}
	conversion, isKnownOperation := forwardConversions[operation]
	switch {
	case forward != nil && isKnownOperation:
		record.tag = conversion.kind
		delete(forward, "op")
		forward.renameKeys(conversion.renames)
		if operation == "hire" {
			forward["isHire"] = encodeJSON(true)
		}
		maps.Copy(task, forward)
	case delivery != nil:
		record.tag = "post"
		delivery.renameKeys(keyRenames{
			"answers": "replyToID", "refusal": "isRejection", "pause": "isPauseNotice", "rewrite": "isEdit", "parked": "deadLettered",
		})
		maps.Copy(task, delivery)
	case alarm != nil:
		record.tag = "reply_deadline"
		if alarm["card"] != nil {
			record.tag = "confirmation_deadline"
		}
		maps.Copy(task, alarm)
	default:
		return nil, fmt.Errorf("task %s has an unknown kind", record.id)
	}
	for _, key := range []string{"forward", "delivery", "alarm"} {
		delete(task, key)
	}
	if sessionID, isResume := strings.CutPrefix(queue, "lift/"); isResume {
		task["lane"] = encodeJSON("resume/" + sessionID)
	}
	task.renameKeys(keyRenames{"lane": "queue", "trouble": "error"})
	if task["createdAt"] == nil {
		task["createdAt"] = encodeJSON(time.UnixMicro(record.at).Unix())
	}
	return nil, nil
}

// splitRoomState returns the records that replace a room's single state record, without the empty ones.
func splitRoomState(record *migratedRecord) (parts []migratedRecord, err error) {
	state := record.doc
	var activeErrors, rejection, router jsonObject
	var subject string
	if err := errors.Join(state.decodeField("activeErrors", &activeErrors), state.decodeField("desk", &router),
		state.decodeField("refusal", &rejection), rejection.decodeField("subject", &subject)); err != nil {
		return nil, err
	}
	allErrors := jsonObject{}
	maps.Copy(allErrors, activeErrors)
	if rejection != nil {
		allErrors["rejected/"+subject] = state["refusal"]
	}
	addPart := func(id, tag string, doc jsonObject) {
		maps.DeleteFunc(doc, func(_ string, value json.RawMessage) bool {
			return value == nil || string(value) == "{}" || string(value) == "null"
		})
		if len(doc) > 0 {
			parts = append(parts, migratedRecord{room: record.room, id: id, tag: tag, at: record.at, doc: doc})
		}
	}
	addPart("pauses", "paused", jsonObject{"pauses": state["pauses"]})
	addPart("errors", "errors", jsonObject{"errors": encodeJSON(allErrors)})
	addPart("sessions", "", jsonObject{"shareable": state["shareable"], "omitsParentID": state["careless"], "hires": state["hires"]})
	addPart("room", "", jsonObject{"lastInThreadMentionAt": state["adopted"], "warned": state["warned"]})
	addPart("router", "", router)
	return parts, nil
}

func convertTopic(record *migratedRecord) ([]migratedRecord, error) {
	var roots jsonObject
	var works []jsonObject
	if err := errors.Join(record.doc.decodeField("roots", &roots), record.doc.decodeField("works", &works)); err != nil {
		return nil, err
	}
	for _, work := range works {
		var sessions []jsonObject
		var hire jsonObject
		var heldFor string
		if err := errors.Join(work.decodeField("lines", &sessions), work.decodeField("hired", &hire), work.decodeField("heldFor", &heldFor)); err != nil {
			return nil, err
		}
		for _, session := range sessions {
			session.renameKeys(keyRenames{"thread": "id", "heard": "historySentUntil"})
		}
		if sessions != nil {
			work["lines"] = encodeJSON(sessions)
		}
		if hire != nil {
			hire.renameKeys(keyRenames{"agent": "agentID", "task": "id"})
			work["hired"] = encodeJSON(hire)
		}
		work.renameKeys(keyRenames{"speaker": "soleAuthor", "crowded": "hasMultipleAuthors", "lines": "sessions", "hired": "hire"})
		if len(roots) > 0 && heldFor != "" {
			record.tag = storage.HeldTopicTag
		}
	}
	if works != nil {
		record.doc["works"] = encodeJSON(works)
	}
	return nil, nil
}

func convertAgentSession(record *migratedRecord) ([]migratedRecord, error) {
	record.doc.renameKeys(keyRenames{
		"owner": "inboxID", "members": "agentIDs", "retired": "closedForSending",
		"exposed": "hasUnlistedParticipant", "capped": "turnLimitAtMaximum",
	})
	return nil, nil
}

func convertCard(record *migratedRecord) ([]migratedRecord, error) {
	record.doc.renameKeys(keyRenames{"deed": "action"})
	return nil, nil
}
