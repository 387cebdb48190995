package conversation_test

import (
	"log"
	"testing"

	"github.com/roomgate/roomgate/internal/test/storetest"
)

var schemaPool storetest.SchemaPool

func TestMain(m *testing.M) {
	m.Run()
	if err := schemaPool.Close(); err != nil {
		log.Fatalf("dropping the test schemas: %v", err)
	}
}
