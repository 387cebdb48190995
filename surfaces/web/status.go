package web

import (
	"fmt"

	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/surfaces/web/wire"
)

// auditTextRunes is the length to which the text of an audit record is truncated.
const auditTextRunes = 200

func (c *connection) sendStatus(request wire.Frame) error {
	status, err := c.app.env.Views.GetStatus(c.ctx, request.Room)
	if err != nil {
		return err
	}
	// A room owner is not a gateway admin, so only the number of processes is sent.
	c.sendResponse(request, wire.NewEvent(wire.EventStatus, struct {
		Rooms    []feed.RoomStatus  `json:"rooms"`
		Troubles []feed.ActiveError `json:"troubles"`
		Gateways int                `json:"gateways"`
	}{status.Rooms, status.Errors, len(status.Holders)}))
	return nil
}

func (c *connection) sendAudit(request wire.Frame) error {
	records, err := c.app.env.Views.ListAuditRecords(c.ctx, feed.Query{Room: request.Room, Before: request.Before, Limit: pageSize + 1, Viewer: c.account})
	if err != nil {
		return err
	}
	more := len(records) > pageSize
	if more {
		records = records[1:]
	}
	for i := range records {
		records[i].Text = fmt.Sprintf("%.*s", auditTextRunes, records[i].Text)
	}
	response := wire.NewEvent(wire.EventAudit, append([]feed.AuditRecord{}, records...))
	response.More = more
	c.sendResponse(request, response)
	return nil
}
