// Command embed is a minimal host application: one page that embeds a room, and the endpoint that
// signs a token for its user. Run it in the examples directory:
//
//	ROOMGATE_HOST_SECRET=... go run ./embed -gateway http://127.0.0.1:8080 -room helpdesk
package main

import (
	"crypto/rand"
	"flag"
	"html/template"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

var page = template.Must(template.New("page").Parse(`<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Example product</title>
<style>
  body { max-width: 60rem; margin: 2rem auto; padding: 0 1rem; font-family: sans-serif }
  roomgate-room { border: 1px solid #ccc; border-radius: 12px; overflow: hidden }
</style>
<main>
  <h1>Example product</h1>
  <script type="module" src="{{.Gateway}}/web/embed.js"></script>
  <roomgate-room room="{{.Room}}" token-url="/roomgate-token" mode="light"></roomgate-room>
</main>
</html>`))

type hostApp struct{ Gateway, Room string }

func (s hostApp) newHandler(secret string) (http.Handler, error) {
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.HS256, Key: []byte(secret)}, nil)
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) { _ = page.Execute(w, s) })
	mux.HandleFunc("POST /roomgate-token", func(w http.ResponseWriter, _ *http.Request) {
		// A real product takes sub and name from its own session, and refuses a request without one.
		// The rooms claim admits the user as a visitor, who sees only their own conversations.
		token, err := jwt.Signed(signer).Claims(map[string]any{
			"sub": "42", "name": "Example User", "rooms": []string{s.Room},
			"aud": "roomgate", "jti": rand.Text(), "exp": time.Now().Add(time.Minute).Unix(),
		}).Serialize()
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		_, _ = io.WriteString(w, token)
	})
	return http.NewCrossOriginProtection().Handler(mux), nil
}

func main() {
	var s hostApp
	flag.StringVar(&s.Gateway, "gateway", "http://127.0.0.1:8080", "the gateway's public URL")
	flag.StringVar(&s.Room, "room", "helpdesk", "the room to show")
	listen := flag.String("listen", "127.0.0.1:8100", "the address to serve on; list it in embed_origins")
	flag.Parse()
	secret := os.Getenv("ROOMGATE_HOST_SECRET")
	if secret == "" {
		log.Fatal("set ROOMGATE_HOST_SECRET to the gateway's host_tokens.secret")
	}
	handler, err := s.newHandler(secret)
	if err != nil {
		log.Fatal(err)
	}
	listener, err := net.Listen("tcp", *listen)
	if err != nil {
		log.Fatal(err)
	}
	log.Printf("open http://%s", *listen)
	log.Fatal((&http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}).Serve(listener))
}
