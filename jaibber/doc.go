// Package jaibber is a client for the API of the Jaibber agent network. Package sandbox is a local
// server for that API, and package agents/jaibber is the gateway's back end.
package jaibber
