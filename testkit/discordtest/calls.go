package discordtest

import (
	"cmp"
	"fmt"
	"io"
	"mime"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/roomgate/roomgate/testkit/internal/fakeserver"
)

const apiPrefix = "/api/v10"

// The routes that tests most often count or inject faults into, in the format of [Call.Route].
const (
	RoutePost          = "POST /channels/{channel_id}/messages"
	RouteEdit          = "PATCH /channels/{channel_id}/messages/{message_id}"
	RouteHistory       = "GET /channels/{channel_id}/messages"
	RouteStartThread   = "POST /channels/{channel_id}/messages/{message_id}/threads"
	RouteMessage       = "GET /channels/{channel_id}/messages/{message_id}"
	RouteUnarchive     = "PATCH /channels/{channel_id}"
	RouteActiveThreads = "GET /guilds/{guild_id}/threads/active"
	RouteChannel       = "GET /channels/{channel_id}"
	RouteGuild         = "GET /guilds/{guild_id}"
	RouteMembers       = "GET /guilds/{guild_id}/members"
	RouteCallback      = "POST /interactions/{interaction_id}/{interaction_token}/callback"
	RouteFollowUp      = "POST /webhooks/{webhook_id}/{webhook_token}"
	// RouteDownload is the file server. It supports only [Server.InjectFault] with a Status.
	RouteDownload = "GET /attachments/{id}/{name}"
)

// Call is one request to the REST API.
type Call struct {
	// Route is the method and the path, as Discord's OpenAPI description writes them.
	Route   string
	Request *http.Request
	// Body is the JSON that was sent, or an upload's payload_json.
	Body  []byte
	Files []File
	// Status and Posted are set for [Options.After]. Posted is the message that the call created or edited.
	Status int
	Posted *Message

	header http.Header
}

// Fault is an injected error response.
type Fault struct {
	// Status is the HTTP status. Zero drops the connection instead.
	Status int
	// Code is Discord's error code. Without one the body is a proxy's HTML page, unless it is a
	// 429 that is not Plain.
	Code int
	// Applied lets the call have its effect first.
	Applied bool
	// RetryAfter, Global and Plain describe a 429.
	RetryAfter    time.Duration
	Global, Plain bool
}

type injectedFault struct {
	matches        func(*Call) bool
	fault          Fault
	remainingCount int
}

// InjectFault makes the next count calls on route fail with fault.
func (s *Server) InjectFault(route string, count int, fault Fault) {
	s.injectFaultIf(func(call *Call) bool { return call.Route == route }, count, fault)
}

func (s *Server) injectFaultIf(matches func(*Call) bool, count int, fault Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults = append(s.faults, &injectedFault{matches, fault, count})
}

// ClearFaults removes all pending faults.
func (s *Server) ClearFaults() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults = nil
}

func (s *Server) takeFault(call *Call) *Fault {
	for i, injected := range s.faults {
		if injected.matches(call) {
			if injected.remainingCount--; injected.remainingCount <= 0 {
				s.faults = slices.Delete(s.faults, i, i+1)
			}
			return &injected.fault
		}
	}
	return nil
}

// apiError is an error as Discord sends it.
type apiError struct {
	status  int
	Code    int    `json:"code"`
	Message string `json:"message"`
}

var (
	unknownChannel = apiError{http.StatusNotFound, 10003, "Unknown Channel"}
	unknownGuild   = apiError{http.StatusNotFound, 10004, "Unknown Guild"}
	unknownMessage = apiError{http.StatusNotFound, 10008, "Unknown Message"}
	noAccess       = apiError{http.StatusForbidden, 50001, "Missing Access"}
	noPermission   = apiError{http.StatusForbidden, 50013, "Missing Permissions"}
	wrongChannel   = apiError{http.StatusBadRequest, 50024, "Cannot execute action on this channel type"}
	threadArchived = apiError{http.StatusBadRequest, 50083, "Thread is archived"}
	threadLocked   = apiError{http.StatusForbidden, 160005, "Thread is locked"}
)

// recordViolation records a client error and returns HTTP 400.
func (api *restAPI) recordViolation(call *Call, message string) apiError {
	api.violations = append(api.violations, call.Route+": "+message)
	return apiError{http.StatusBadRequest, 50035, "Invalid Form Body"}
}

// handler runs with the lock held. It returns a body, an [apiError], a [Fault], or nil for HTTP 204.
type handler func(call *Call) any

func (api *restAPI) wrapHandler(route string, handle handler) http.HandlerFunc {
	tokenInPath := strings.Contains(route, "_token}")
	return func(w http.ResponseWriter, r *http.Request) {
		call := &Call{Route: route, Request: r, header: w.Header()}
		readErr := call.readBody()
		if api.options.Latency > 0 {
			time.Sleep(api.options.Latency)
		}
		var fault *Fault
		if api.options.Before != nil {
			fault = api.options.Before(call)
		}

		api.mu.Lock()
		if fault == nil {
			fault = api.takeFault(call)
		}
		var result any
		switch {
		case !tokenInPath && r.Header.Get("Authorization") != "Bot "+Token:
			result = apiError{http.StatusUnauthorized, 0, "401: Unauthorized"}
		case !strings.HasPrefix(r.UserAgent(), "DiscordBot ("):
			result = api.recordViolation(call, "the User-Agent must start with DiscordBot")
		case readErr != nil:
			result = apiError{http.StatusBadRequest, 50035, "Invalid Form Body"}
		case fault == nil || fault.Applied:
			if result = api.applyRateLimit(call, tokenInPath); result == nil {
				result = handle(call)
			}
		}
		if fault != nil {
			result = *fault
		}
		body := call.encodeResult(result)
		if api.calls[route]++; call.Status == http.StatusTooManyRequests {
			api.calls[RateLimited]++
		}
		var target destination
		if call.Posted != nil {
			target = api.resolveDestination(call.Posted.Channel)
		}
		api.mu.Unlock()

		if call.Posted != nil && api.onPost != nil {
			api.onPost(*call.Posted, target)
		}
		if api.options.After != nil {
			api.options.After(call)
		}
		if call.Status == 0 {
			panic(http.ErrAbortHandler)
		}
		w.Header().Set("Date", api.getTime().UTC().Format(http.TimeFormat))
		w.WriteHeader(call.Status)
		w.Write(body) //nolint:errcheck // The client may have been killed.
	}
}

func (c *Call) readBody() error {
	if c.Request.ContentLength == 0 {
		return nil
	}
	c.Request.Body = http.MaxBytesReader(nil, c.Request.Body, 25<<20)
	if c.Request.Header.Get("Content-Type") == "application/json" {
		var err error
		c.Body, err = io.ReadAll(c.Request.Body)
		return err
	}
	if err := c.Request.ParseMultipartForm(25 << 20); err != nil {
		return err
	}
	c.Body = []byte(c.Request.FormValue("payload_json"))
	for i := range len(c.Request.MultipartForm.File) {
		upload, header, err := c.Request.FormFile(fmt.Sprintf("files[%d]", i))
		if err != nil {
			return err
		}
		content, err := io.ReadAll(upload)
		if err != nil {
			return err
		}
		mediaType, _, _ := mime.ParseMediaType(header.Header.Get("Content-Type"))
		c.Files = append(c.Files, File{Name: header.Filename, Type: mediaType, Content: content})
	}
	return nil
}

// encodeResult sets the status and headers for a handler's result, and returns the body.
func (c *Call) encodeResult(result any) []byte {
	c.Status = http.StatusOK
	switch result := result.(type) {
	case nil:
		c.Status = http.StatusNoContent
		return nil
	case apiError:
		c.Status = result.status
	case Fault:
		return c.encodeFault(result)
	}
	c.header.Set("Content-Type", "application/json")
	return fakeserver.EncodeJSON(result)
}

func (c *Call) encodeFault(fault Fault) []byte {
	c.Status = fault.Status
	if fault.Status == http.StatusTooManyRequests {
		c.header.Set("Retry-After", fakeserver.FormatRetryAfter(fault.RetryAfter))
		if !fault.Plain {
			return fakeserver.EncodeJSON(object{"message": "You are being rate limited.", "retry_after": fault.RetryAfter.Seconds(), "global": fault.Global})
		}
	}
	if fault.Code == 0 {
		return []byte("<html>" + http.StatusText(fault.Status) + "</html>")
	}
	return fakeserver.EncodeJSON(apiError{Code: fault.Code, Message: http.StatusText(fault.Status)})
}

// parseLimit reads a page size.
func (c *Call) parseLimit(defaultLimit, maxLimit int) (limit int, ok bool) {
	limit, err := strconv.Atoi(cmp.Or(c.Request.URL.Query().Get("limit"), strconv.Itoa(defaultLimit)))
	return limit, err == nil && limit >= 1 && limit <= maxLimit
}
