package discord

import (
	"github.com/roomgate/roomgate/conversation/chat"
)

// errorCodesByAPICode classifies Discord's JSON error codes. Discord documents one list for all routes;
// these are its codes for messages, threads, reactions, uploads, members, interactions and the
// bot's own access.
var errorCodesByAPICode = map[int]chat.ErrorCode{
	20016: chat.Throttled, // slowmode
	20022: chat.Throttled, // edits in an announcement channel
	20028: chat.Throttled, // the channel's write limit
	20029: chat.Throttled, // the server's write limit
	30046: chat.Throttled, // edits to messages older than an hour
	40003: chat.Throttled, // opening direct conversations
	40062: chat.Throttled, // a service resource's limit

	10012:  chat.Unavailable, // unknown token
	40001:  chat.Unavailable, // unauthorized
	40004:  chat.Unavailable, // sending is temporarily disabled
	40006:  chat.Unavailable, // the feature is temporarily disabled
	40333:  chat.Unavailable, // blocked by Cloudflare
	50014:  chat.Unavailable, // invalid token
	50083:  chat.Unavailable, // the thread is archived; the app reopens it
	110001: chat.Unavailable, // the application is not available yet
	130000: chat.Unavailable, // overloaded
	160006: chat.Unavailable, // too many active threads, until some are archived
	160007: chat.Unavailable, // the same, for announcement threads

	10014:  chat.ContentRejected, // unknown emoji
	20009:  chat.ContentRejected, // explicit content
	20031:  chat.ContentRejected, // a name has disallowed words
	30010:  chat.ContentRejected, // too many reactions
	30015:  chat.ContentRejected, // too many attachments
	40005:  chat.ContentRejected, // request too large
	50006:  chat.ContentRejected, // empty message
	50035:  chat.ContentRejected, // invalid form body
	50045:  chat.ContentRejected, // file too large
	50046:  chat.ContentRejected, // invalid upload
	50109:  chat.ContentRejected, // invalid JSON
	50110:  chat.ContentRejected, // invalid file
	50123:  chat.ContentRejected, // invalid file type
	50146:  chat.ContentRejected, // upload not found
	50151:  chat.ContentRejected, // invalid emoji
	200000: chat.ContentRejected, // AutoMod blocked the message
	200001: chat.ContentRejected, // AutoMod blocked the title
	240000: chat.ContentRejected, // harmful link filter
	400001: chat.ContentRejected, // uploads are restricted in this server

	10007:  chat.DestinationNotFound, // unknown member
	10008:  chat.DestinationNotFound, // unknown message
	10013:  chat.DestinationNotFound, // unknown user
	10015:  chat.DestinationNotFound, // unknown webhook
	10062:  chat.DestinationNotFound, // unknown interaction
	40043:  chat.DestinationNotFound, // the interaction failed to send
	40060:  chat.DestinationNotFound, // the interaction is already acknowledged
	40094:  chat.DestinationNotFound, // too many follow-up messages
	50003:  chat.DestinationNotFound, // not possible in a direct conversation
	50005:  chat.DestinationNotFound, // another user's message
	50007:  chat.DestinationNotFound, // the user takes no direct messages
	50021:  chat.DestinationNotFound, // system message
	50027:  chat.DestinationNotFound, // invalid webhook token
	50033:  chat.DestinationNotFound, // invalid recipient
	50068:  chat.DestinationNotFound, // invalid message type
	50278:  chat.DestinationNotFound, // no server in common with the user
	90001:  chat.DestinationNotFound, // the reaction was blocked
	160004: chat.DestinationNotFound, // the message already has a thread; the app uses it
	160005: chat.DestinationNotFound, // the thread is locked

	10002: chat.ChannelUnavailable, // unknown application
	10003: chat.ChannelUnavailable, // unknown channel
	10004: chat.ChannelUnavailable, // unknown server
	20012: chat.ChannelUnavailable, // not authorized for this application
	20024: chat.ChannelUnavailable, // under the minimum age
	40002: chat.ChannelUnavailable, // the account must be verified
	40007: chat.ChannelUnavailable, // banned from the server
	40058: chat.ChannelUnavailable, // forum channel
	50001: chat.ChannelUnavailable, // missing access
	50008: chat.ChannelUnavailable, // not a text channel
	50009: chat.ChannelUnavailable, // the channel's verification level is too high
	50013: chat.ChannelUnavailable, // missing permissions
	50024: chat.ChannelUnavailable, // wrong channel type
	50055: chat.ChannelUnavailable, // invalid server
	50095: chat.ChannelUnavailable, // the server is unavailable in this location
	50178: chat.ChannelUnavailable, // the account must be verified first
	60003: chat.ChannelUnavailable, // two-factor authentication is required
}
