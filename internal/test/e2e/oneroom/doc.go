// Package oneroom tests the real binary with one room on Slack, Discord, Teams and the web at once.
package oneroom
