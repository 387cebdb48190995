package teams

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/infracloudio/msbotbuilder-go/schema"
	"golang.org/x/time/rate"

	"github.com/roomgate/roomgate/conversation/chat"
)

const (
	// teamsChannelID distinguishes Teams from Web Chat and Direct Line, which call the same endpoint with a
	// client-controlled sender.
	teamsChannelID   = "msteams"
	maxActivityBytes = 1 << 20
	// Teams times out after about 5 seconds for a press and 15 seconds for a message.
	pressTimeout   = 2500 * time.Millisecond
	messageTimeout = 12 * time.Second
)

func formatEndpointPath(appName string) string { return "/" + appName + "/messages" }

// RegisterRoutes implements [surfaces.Router].
func (a *app) RegisterRoutes(mux *http.ServeMux) {
	// The endpoint is public, so the logging of rejected requests is rate-limited.
	logLimiter := &rate.Sometimes{First: 10, Interval: 10 * time.Second}
	mux.HandleFunc("POST "+formatEndpointPath(a.env.Name), func(w http.ResponseWriter, r *http.Request) {
		receivedAt := time.Now()
		incoming, status, err := a.authenticateRequest(w, r)
		if err != nil {
			logLimiter.Do(func() { a.env.Log.Warn("rejected a request to the Teams endpoint", "status", status, "reason", err) })
			http.Error(w, http.StatusText(status), status)
			return
		}
		a.markConnectedOnce()
		a.handleActivity(r.Context(), w, incoming, receivedAt)
	})
}

// authenticateRequest returns the activity in r if Teams sent it for this bot and tenant. Otherwise it returns the
// HTTP status to respond with.
func (a *app) authenticateRequest(w http.ResponseWriter, r *http.Request) (*activity, int, error) {
	token, err := a.verifier.verifyToken(r.Context(), r.Header.Get("Authorization"))
	if errors.Is(err, errKeysUnavailable) {
		return nil, http.StatusServiceUnavailable, a.signalGap(err)
	}
	if err != nil {
		return nil, http.StatusUnauthorized, err
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxActivityBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, http.StatusRequestEntityTooLarge, errors.New("the activity is larger than 1 MiB")
	}
	var incoming activity
	if err != nil || json.Unmarshal(body, &incoming) != nil {
		return nil, http.StatusBadRequest, errors.New("the request body is not a valid activity")
	}
	switch {
	case token.serviceURL == "" || addTrailingSlash(token.serviceURL) != addTrailingSlash(incoming.ServiceURL):
		return nil, http.StatusUnauthorized, errors.New("the token's serviceurl claim does not match the activity's serviceUrl")
	case incoming.ChannelID != teamsChannelID:
		return nil, http.StatusForbidden, errors.New("the activity comes from a Bot Framework channel other than Teams")
	case !slices.Contains(token.key.endorsements, teamsChannelID):
		return nil, http.StatusForbidden, errors.New("the signing key is not endorsed for Teams")
	case !a.connector.isTrustedURL(addTrailingSlash(incoming.ServiceURL)):
		return nil, http.StatusForbidden, errors.New("the service URL " + incoming.ServiceURL + " is not trusted; if it is Microsoft's, set it as service_url")
	case incoming.getTenantID() != a.settings.TenantID:
		return nil, http.StatusForbidden, errors.New("the activity comes from a tenant other than tenant_id")
	}
	return &incoming, http.StatusOK, nil
}

// handleActivity commits incoming, and then writes the response to w.
func (a *app) handleActivity(ctx context.Context, w http.ResponseWriter, incoming *activity, receivedAt time.Time) {
	isExecute := incoming.Type == schema.Invoke && incoming.Name == "adaptiveCard/action"
	isPress := isExecute || incoming.isSubmit()
	timeout, record := messageTimeout, a.recordEvent
	switch {
	case isPress:
		timeout, record = pressTimeout, a.recordPress
	case incoming.Type == schema.Message:
		record = a.recordMessage
	case incoming.Type == schema.Invoke:
		w.WriteHeader(http.StatusNotImplemented)
		return
	}
	// Teams may not redeliver the activity, so the commit continues if the request is cancelled.
	ctx, cancel := context.WithDeadline(context.WithoutCancel(ctx), receivedAt.Add(timeout))
	defer cancel()
	err := record(ctx, incoming)
	if isTransient(err) {
		a.env.Log.Error("cannot record a Teams activity", "type", incoming.Type, "error", err)
	}
	switch {
	case isExecute:
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, formatInvokeResponse(err))
	case isTransient(err):
		w.WriteHeader(http.StatusServiceUnavailable)
	}
}

// formatInvokeResponse returns a response that only the pressing user sees. It contains no card, which Teams might
// show to other users.
func formatInvokeResponse(err error) string {
	switch {
	case err == nil:
		return `{"statusCode":200,"type":"application/vnd.microsoft.activity.message","value":"Received."}`
	case errors.Is(err, chat.ErrInvalid):
		return `{"statusCode":400,"type":"application/vnd.microsoft.error","value":{"code":"BadRequest","message":"That button does nothing here."}}`
	default:
		return `{"statusCode":500,"type":"application/vnd.microsoft.error","value":{"code":"InternalServerError","message":"That may not have been recorded. Press again if nothing happens."}}`
	}
}

// storeConversationReference stores the service URL and the channel's team, which are available only from an
// activity.
func (a *app) storeConversationReference(ctx context.Context, incoming *activity) error {
	if _, err := a.references.serviceURL.setValue(ctx, "", addTrailingSlash(incoming.ServiceURL)); err != nil {
		return err
	}
	team := incoming.ChannelData.value.Team
	if team.ID == "" {
		return nil
	}
	if err := a.references.storeTeam(ctx, team); err != nil {
		return err
	}
	channel, _ := incoming.getChannelAndRoot()
	if channel = cmp.Or(incoming.ChannelData.value.Channel.ID, channel); channel == "" {
		return nil
	}
	isChanged, err := a.references.channelTeams.setValue(ctx, channel, team.ID)
	if isChanged {
		// The room may be paused because its audience could not be read without the team id.
		return a.env.Engine.RecheckAudience(ctx, a.env.Name, channel)
	}
	return err
}
