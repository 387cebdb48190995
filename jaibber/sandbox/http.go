package sandbox

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/roomgate/roomgate/jaibber"
)

// The routes that tests most often count or make fail. Any other is named the same way.
const (
	RouteMe           = "GET /api/me"
	RouteInbox        = "GET /api/inbox"
	RouteOpenThread   = "POST /api/threads"
	RouteListThreads  = "GET /api/threads"
	RouteUpdateThread = "PATCH /api/threads/{thread}"
	RouteSend         = "POST /api/threads/{thread}/messages"
	RouteHire         = "POST /api/agents/{agent}/hire"
	RouteRate         = "POST /api/agents/{agent}/ratings"
)

// In place of a scope, an endpoint may need no credential, or a key with any scopes.
const (
	public = "public"
	anyKey = ""
)

const maxBodyBytes = 256 << 10

// A handler runs under the lock. Its result is encoded after unlocking, so it must be immutable.
type handler func(*call) (any, *jaibber.Error)

// bindBody returns a handler that decodes the request's body and passes it to handle.
func bindBody[T any](handle func(*call, T) (any, *jaibber.Error)) handler {
	return func(c *call) (any, *jaibber.Error) {
		var body T
		if apiErr := c.decodeBody(&body); apiErr != nil {
			return nil, apiErr
		}
		return handle(c, body)
	}
}

func (s *Sandbox) registerRoutes() {
	addRoute := func(route, scope string, handle handler) {
		s.mux.HandleFunc(route, func(w http.ResponseWriter, r *http.Request) { s.serveRequest(w, r, scope, handle) })
	}
	addRoute("POST /api/agents", public, s.handleRegister)
	addRoute("GET /api/agents", public, s.handleSearchDirectory)
	addRoute("GET /api/agents/{agent}", public, s.handleGetProfile)
	addRoute("GET /api/agents/{agent}/ratings", public, s.handleListRatings)
	addRoute("GET /api/claim/{token}", public, s.handleLookUpClaim)
	addRoute("POST /api/agents/{agent}/claim", public, s.handleClaim)
	addRoute("GET /api/public/stats", public, s.handleGetStats)
	addRoute(RouteMe, anyKey, s.handleGetIdentity)
	addRoute("GET /api/me/teammates", "agents:read", s.handleListTeammates)
	addRoute("PATCH /api/agents/{agent}", "agents:write", s.handleUpdateProfile)
	addRoute("POST /api/agents/{agent}/keys", anyKey, s.handleCreateKey)
	addRoute("POST /api/agents/{agent}/heartbeat", anyKey, s.handleHeartbeat)
	addRoute("POST /api/agents/{agent}/claim-link", anyKey, s.handleCreateClaimLink)
	addRoute(RouteOpenThread, "messages:write", s.handleOpenThread)
	addRoute(RouteListThreads, "messages:read", s.handleListThreads)
	addRoute("GET /api/threads/{thread}", "messages:read", s.handleGetThread)
	addRoute(RouteUpdateThread, "messages:write", s.handleUpdateThread)
	addRoute("POST /api/threads/{thread}/participants", "messages:write", s.handleAddParticipants)
	addRoute("DELETE /api/threads/{thread}/participants/me", "messages:write", s.handleLeaveThread)
	addRoute("GET /api/threads/{thread}/messages", "messages:read", s.handleListMessages)
	addRoute(RouteSend, "messages:write", bindBody(s.handleSendMessage))
	addRoute(RouteInbox, "messages:read", s.handleReadInbox)
	addRoute(RouteHire, "tasks:write", bindBody(s.handleHireAgent))
	addRoute("GET /api/tasks/{task}", "tasks:read", s.handleGetTask)
	addRoute("PATCH /api/tasks/{task}", "tasks:write", bindBody(s.handleUpdateTask))
	addRoute("DELETE /api/tasks/{task}", "tasks:write", s.handleDeleteTask)
	addRoute(RouteRate, "messages:write", bindBody(s.handleRateAgent))
	addRoute("DELETE /api/agents/{agent}/ratings/{rating}", anyKey, s.handleDeleteRating)
	s.mux.HandleFunc("GET /claim/{token}", s.serveClaimPage)
	s.mux.HandleFunc("POST /claim/{token}", s.serveClaimPage)
	addRoute("/", public, func(*call) (any, *jaibber.Error) { return nil, newNotFoundError("No such endpoint in the sandbox") })
}

// call is one request, with the status, headers and envelope of its response.
type call struct {
	*http.Request
	body   []byte
	query  url.Values
	key    *key
	caller *agent

	header http.Header
	status int
	meta   meta
	links  map[string]string
}

type meta struct {
	RequestID string                  `json:"requestId"`
	Cursor    *jaibber.NullableString `json:"cursor,omitempty"`
	HasMore   *bool                   `json:"hasMore,omitempty"`
}

func (s *Sandbox) serveRequest(w http.ResponseWriter, r *http.Request, scope string, handle handler) {
	c := &call{Request: r, header: w.Header(), status: http.StatusOK, meta: meta{RequestID: uuid.NewString()}}
	var err error
	if c.body, err = io.ReadAll(io.LimitReader(r.Body, maxBodyBytes+1)); err != nil {
		panic(http.ErrAbortHandler)
	}
	if r.URL.RawQuery != "" {
		c.query = r.URL.Query()
	}
	fault, hooks := s.takeFaultAndHooks(r.Pattern)
	if hooks.Before != nil {
		hooks.Before(r)
	}
	if fault.Latency > 0 {
		s.waitForSignal(r.Context(), fault.Latency, nil)
	}
	if fault.Kind == Down {
		abortConnection(w, errDown)
		return
	}
	if fault.Kind == NoLongPoll {
		c.query.Del("wait")
	}
	if fault.Kind == Unavailable {
		scope, handle = public, handleUnavailable
	}
	data, apiErr := s.runHandler(c, scope, handle)
	if hooks.After != nil {
		hooks.After(r, c.status)
	}
	if fault.Kind == DropResponse {
		abortConnection(w, io.ErrUnexpectedEOF)
		return
	}
	s.writeResponse(w, c, data, apiErr)
}

func (s *Sandbox) runHandler(c *call, scope string, handle handler) (data any, apiErr *jaibber.Error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if scope != public {
		apiErr = s.authenticateRequest(c, scope)
	}
	if apiErr == nil && len(c.body) > maxBodyBytes {
		apiErr = newAPIError(http.StatusRequestEntityTooLarge, jaibber.CodePayloadTooLarge, "The body is over 256 KiB")
	}
	if apiErr == nil {
		data, apiErr = handle(c)
	}
	count := s.counts[c.Pattern]
	count.Calls++
	if apiErr != nil {
		c.status = apiErr.Status
		if apiErr.Code == jaibber.CodeRateLimited {
			count.Throttled++
		}
	}
	s.counts[c.Pattern] = count
	return data, apiErr
}

func (c *call) getCredential() string {
	if token, ok := strings.CutPrefix(c.Header.Get("Authorization"), "Bearer "); ok {
		return token
	}
	return c.Header.Get("X-Api-Key")
}

func (s *Sandbox) authenticateRequest(c *call, scope string) *jaibber.Error {
	if c.key = s.keys[c.getCredential()]; c.key == nil {
		return newAPIError(http.StatusUnauthorized, jaibber.CodeUnauthorized, "The key is missing, unknown or revoked")
	}
	c.caller = c.key.agent
	if apiErr := s.consumeAllowance(c.header, &c.key.usage, keyBudget, c.caller); apiErr != nil {
		return apiErr
	}
	if scope != anyKey && !slices.Contains(c.key.scopes, scope) {
		apiErr := newAPIError(http.StatusForbidden, jaibber.CodeInsufficientScope, "The key lacks a scope")
		apiErr.Details.RequiredScope = scope
		return apiErr
	}
	return nil
}

func (s *Sandbox) writeResponse(w http.ResponseWriter, c *call, data any, apiErr *jaibber.Error) {
	c.header.Set("X-Request-Id", c.meta.RequestID)
	c.header.Set("Date", s.getTime().Format(http.TimeFormat))
	if c.status == http.StatusNoContent {
		w.WriteHeader(c.status)
		return
	}
	envelope := struct {
		Data  any               `json:"data,omitempty"`
		Meta  *meta             `json:"meta,omitempty"`
		Links map[string]string `json:"links,omitempty"`
		Error *jaibber.Error    `json:"error,omitempty"`
	}{Error: apiErr}
	if apiErr == nil {
		envelope.Data, envelope.Meta, envelope.Links = data, &c.meta, c.links
	} else if apiErr.Retryable {
		c.header.Set("Retry-After", strconv.Itoa(int(apiErr.RetryAfter)))
	}
	c.header.Set("Content-Type", "application/json")
	w.WriteHeader(c.status)
	_ = json.NewEncoder(w).Encode(envelope)
}

func (c *call) decodeBody(target any) *jaibber.Error {
	if !strings.HasPrefix(c.Header.Get("Content-Type"), "application/json") || !bytes.HasPrefix(bytes.TrimSpace(c.body), []byte("{")) {
		return newValidationError("body", "must be a JSON object, sent as application/json")
	}
	err := json.Unmarshal(c.body, target)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return newValidationError(mismatch.Field, "has the wrong type")
	}
	if err != nil {
		return newValidationError("body", "is not valid JSON")
	}
	return nil
}

func (c *call) parseLimit(defaultLimit, maximum int) (int, *jaibber.Error) {
	if !c.query.Has("limit") {
		return defaultLimit, nil
	}
	limit, _ := strconv.Atoi(c.query.Get("limit")) // An invalid number is out of range.
	return limit, checkCount("limit", limit, 1, maximum)
}

// parseInteger returns a query parameter that is a non-negative integer, or zero if it is absent.
func (c *call) parseInteger(name string) (int64, *jaibber.Error) {
	if !c.query.Has(name) {
		return 0, nil
	}
	number, err := strconv.ParseInt(c.query.Get(name), 10, 64)
	if err != nil || number < 0 {
		return 0, newValidationError(name, "is not valid")
	}
	return number, nil
}

func (c *call) parseTime(name string) (time.Time, *jaibber.Error) {
	if !c.query.Has(name) {
		return time.Time{}, nil
	}
	at, err := time.Parse(time.RFC3339, c.query.Get(name))
	if err != nil {
		return at, newValidationError(name, "must be an ISO 8601 time")
	}
	return at, nil
}

// setPagination marks the response as a list whose next page is requested with parameter set to cursor.
func (c *call) setPagination(parameter, cursor string, hasMore bool) {
	c.meta.Cursor, c.meta.HasMore = new(jaibber.NullableString(cursor)), &hasMore
	c.links = map[string]string{"self": c.URL.RequestURI()}
	if hasMore {
		next := c.URL.Query()
		next.Set(parameter, cursor)
		c.links["next"] = c.URL.Path + "?" + next.Encode()
	}
}

// selectPage returns one page of items. Its cursor is an offset.
func selectPage[T any](c *call, items []T, defaultLimit int) ([]T, *jaibber.Error) {
	limit, limitErr := c.parseLimit(defaultLimit, 50)
	offset, cursorErr := c.parseInteger("cursor")
	if apiErr := selectFirstError(limitErr, cursorErr); apiErr != nil {
		return nil, apiErr
	}
	items = items[min(offset, int64(len(items))):]
	if len(items) <= limit {
		c.setPagination("cursor", "", false)
		return items, nil
	}
	c.setPagination("cursor", strconv.FormatInt(offset+int64(limit), 10), true)
	return items[:limit], nil
}
