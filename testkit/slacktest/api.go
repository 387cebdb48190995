package slacktest

import (
	"cmp"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/roomgate/roomgate/testkit/internal/fakeserver"
)

var allScopes = []string{
	"app_mentions:read", "channels:history", "channels:read", "chat:write", "files:read", "files:write", "groups:history",
	"groups:read", "im:history", "im:read", "im:write", "reactions:write", "users:read", "users:read.email",
}

// webAPI serves the app's requests. Server.mu guards its fields.
type webAPI struct {
	*Server

	isRevoked    bool
	responseURLs map[string]*responseURLState
	limits       map[string]*rateLimit
	callCounts   map[string]int
	// newlyVisible holds the messages that the current call has made visible.
	newlyVisible []Message
}

type arguments = url.Values

type method struct {
	// scope is empty where it depends on the kind of channel.
	scope string
	serve func(*webAPI, arguments) (any, *apiError)
}

var methods = map[string]method{
	"apps.connections.open":        {"", (*webAPI).openConnection},
	"auth.test":                    {"", (*webAPI).testAuth},
	"chat.delete":                  {"chat:write", (*webAPI).deletePost},
	"chat.postEphemeral":           {"chat:write", (*webAPI).postEphemeral},
	"chat.postMessage":             {"chat:write", (*webAPI).postMessage},
	"chat.update":                  {"chat:write", (*webAPI).updatePost},
	"conversations.history":        {"", requireChannel("history", (*webAPI).listHistory)},
	"conversations.info":           {"", requireChannel("read", (*webAPI).getChannelInfo)},
	"conversations.members":        {"", requireChannel("read", (*webAPI).listChannelMembers)},
	"conversations.open":           {"im:write", (*webAPI).openDirect},
	"conversations.replies":        {"", requireChannel("history", (*webAPI).listReplies)},
	"files.completeUploadExternal": {"files:write", (*webAPI).completeUpload},
	"files.getUploadURLExternal":   {"files:write", (*webAPI).startUpload},
	"files.info":                   {"files:read", (*webAPI).getFileInfo},
	"reactions.add":                {"reactions:write", (*webAPI).addReaction},
	"users.info":                   {"users:read", (*webAPI).getUserInfo},
	"users.list":                   {"users:read", (*webAPI).listUsers},
}

// apiError is an error response. Slack sends most of them with status 200.
type apiError struct {
	OK     bool     `json:"ok"`
	Code   string   `json:"error"`
	Needed string   `json:"needed,omitempty"`
	Errors []string `json:"errors,omitempty"`

	status      int
	retryAfter  time.Duration
	shouldAbort bool
}

func newAPIError(code string) *apiError { return &apiError{Code: code} }

var okResponse = json.RawMessage(`{"ok":true}`)

func (api *webAPI) serveAPI(w http.ResponseWriter, r *http.Request) {
	name := r.PathValue("method")
	m, known := methods[name]
	args, err := readArguments(r)
	switch {
	case !known:
		writeResponse(w, nil, newAPIError("unknown_method"))
	case err != nil:
		writeResponse(w, nil, newAPIError("invalid_arguments"))
	default:
		if name == "auth.test" {
			w.Header().Set("X-OAuth-Scopes", strings.Join(api.scopes, ","))
		}
		api.serveCall(w, Call{Method: name, Args: args}, func() (any, *apiError) {
			token := cmp.Or(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), r.PostForm.Get("token"))
			if apiErr := api.authorizeCall(name, token, m.scope); apiErr != nil {
				return nil, apiErr
			}
			return m.serve(api, args)
		})
	}
}

// serveCall runs serve under mu, between the hook calls, subject to injected faults and rate limits.
func (api *webAPI) serveCall(w http.ResponseWriter, call Call, serve func() (any, *apiError)) {
	api.runHook(call)
	time.Sleep(api.options.Latency / 2)
	api.mu.Lock()
	body, apiErr := api.executeCall(call, serve)
	api.unlockAndReportVisible()
	time.Sleep(api.options.Latency / 2)
	call.After = true
	api.runHook(call)
	writeResponse(w, body, apiErr)
}

// unlockAndReportVisible releases mu, then passes each newly visible message to [Options.OnVisible].
func (api *webAPI) unlockAndReportVisible() {
	messages := api.newlyVisible
	api.newlyVisible = nil
	api.mu.Unlock()
	for _, m := range messages {
		if api.options.OnVisible != nil {
			api.options.OnVisible(m)
		}
	}
}

func (api *webAPI) executeCall(call Call, serve func() (any, *apiError)) ([]byte, *apiError) {
	api.callCounts[call.Method]++
	channel := cmp.Or(call.Args.Get("channel"), call.Args.Get("channel_id"))
	if fault := api.takeFault(call.Method, channel); fault != nil {
		if fault.Applied {
			_, _ = serve()
		}
		return nil, fault.buildError()
	}
	if apiErr := api.consumeRateLimit(call.Method, channel); apiErr != nil {
		return nil, apiErr
	}
	result, apiErr := serve()
	return fakeserver.EncodeJSON(result), apiErr
}

func writeResponse(w http.ResponseWriter, body []byte, apiErr *apiError) {
	w.Header().Set("Content-Type", "application/json; charset=utf-8")
	if apiErr != nil {
		if apiErr.shouldAbort {
			panic(http.ErrAbortHandler)
		}
		if apiErr.retryAfter > 0 {
			w.Header().Set("Retry-After", fakeserver.FormatRetryAfter(apiErr.retryAfter))
		}
		w.WriteHeader(cmp.Or(apiErr.status, http.StatusOK))
		body = fakeserver.EncodeJSON(apiErr)
	}
	_, _ = w.Write(body)
}

// readArguments returns the arguments of a form-encoded or JSON request as form values.
func readArguments(r *http.Request) (arguments, error) {
	if err := r.ParseForm(); err != nil {
		return nil, err
	}
	if !strings.HasPrefix(r.Header.Get("Content-Type"), "application/json") || r.ContentLength == 0 {
		return r.Form, nil
	}
	var fields map[string]json.RawMessage
	if err := json.NewDecoder(r.Body).Decode(&fields); err != nil {
		return nil, err
	}
	for name, raw := range fields {
		var text string
		if json.Unmarshal(raw, &text) != nil {
			text = string(raw)
		}
		r.Form.Set(name, text)
	}
	return r.Form, nil
}

func (api *webAPI) authorizeCall(method, token, scope string) *apiError {
	switch {
	case token == "":
		return newAPIError("not_authed")
	case token != BotToken && token != AppToken:
		return newAPIError("invalid_auth")
	case api.isRevoked:
		return newAPIError("token_revoked")
	case (token == AppToken) != (method == "apps.connections.open"):
		return newAPIError("not_allowed_token_type")
	}
	return api.requireScope(scope)
}

func (s *Server) hasScope(scope string) bool { return slices.Contains(s.scopes, scope) }

func (api *webAPI) requireScope(scope string) *apiError {
	if scope == "" || api.hasScope(scope) {
		return nil
	}
	return &apiError{Code: "missing_scope", Needed: scope}
}

func (api *webAPI) testAuth(arguments) (any, *apiError) {
	return object{
		"ok": true, "url": "https://acme.slack.com/", "team": "Acme", "user": "roomgate",
		"team_id": TeamID, "enterprise_id": EnterpriseID, "user_id": api.options.BotUser, "bot_id": BotID,
	}, nil
}

func isTrue(value string) bool { return value == "true" || value == "1" }
