package main

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestGeneratedJavaScriptIsUpToDate(t *testing.T) {
	onDisk, err := os.ReadFile("../../../static/message-types.js")
	require.NoError(t, err)
	assert.Equal(t, generateJavaScript(), strings.ReplaceAll(string(onDisk), "\r\n", "\n"), "run: go generate ./surfaces/web/wire")
}
