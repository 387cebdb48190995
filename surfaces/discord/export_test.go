package discord

const (
	IdentifyBurst    = identifyBurst
	HandshakeTimeout = handshakeTimeout
	GuildCacheTTL    = guildCacheTTL
)
