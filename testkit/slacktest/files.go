package slacktest

import (
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/roomgate/roomgate/testkit/internal/fakeserver"
)

// File is an attachment. To send one, set Name, Type and Content.
type File struct {
	ID      string `json:"id"`
	Name    string `json:"name"`
	Title   string `json:"title,omitempty"`
	Type    string `json:"mimetype"`
	Size    int    `json:"size"`
	URL     string `json:"url_private_download"`
	Content []byte `json:"-"`
	// SnippetType is the snippet_type of an upload.
	SnippetType string `json:"filetype,omitempty"`

	isCompleted bool
	// share is the message that holds an uploaded file, or nil until it is shared.
	share *Message
}

func (s *Server) addFile(file File) *File {
	file.ID, file.Size = s.newID("F"), len(file.Content)
	file.URL = s.baseURL + "/files/" + file.ID
	s.files[file.ID] = &file
	return &file
}

func (api *webAPI) startUpload(args arguments) (any, *apiError) {
	length, _ := strconv.Atoi(args.Get("length"))
	if args.Get("filename") == "" || length <= 0 {
		return nil, newAPIError("invalid_arguments")
	}
	file := api.addFile(File{Name: args.Get("filename"), Type: "text/plain", SnippetType: args.Get("snippet_type")})
	file.Size = length
	return object{"ok": true, "file_id": file.ID, "upload_url": api.baseURL + "/upload/" + file.ID}, nil
}

func (api *webAPI) serveUpload(w http.ResponseWriter, r *http.Request) {
	var body io.Reader = r.Body
	if parts, err := r.MultipartReader(); err == nil {
		if body, err = parts.NextPart(); err != nil {
			http.Error(w, "no file in the form", http.StatusBadRequest)
			return
		}
	}
	content, err := io.ReadAll(body)
	api.mu.Lock()
	defer api.mu.Unlock()
	file := api.files[r.PathValue("file")]
	if err != nil || file == nil || file.isCompleted || len(content) != file.Size {
		http.Error(w, "the file is unknown, already completed, or differs from the declared length", http.StatusBadRequest)
		return
	}
	file.Content = content
	_, _ = io.WriteString(w, "OK - "+strconv.Itoa(len(content)))
}

// completeUpload shares the files. Its response does not identify the resulting message.
func (api *webAPI) completeUpload(args arguments) (any, *apiError) {
	var fileSummaries []struct {
		ID    string `json:"id"`
		Title string `json:"title"`
	}
	if json.Unmarshal([]byte(args.Get("files")), &fileSummaries) != nil || len(fileSummaries) == 0 {
		return nil, newAPIError("invalid_arguments")
	}
	m := &Message{User: api.options.BotUser, Subtype: "file_share", Thread: args.Get("thread_ts"), Text: args.Get("initial_comment")}
	for _, name := range fileSummaries {
		file := api.files[name.ID]
		if file == nil || file.Content == nil || file.isCompleted {
			return nil, newAPIError("file_not_found")
		}
		file.isCompleted, file.Title = true, name.Title
		m.Files = append(m.Files, *file)
	}
	if id := args.Get("channel_id"); id != "" {
		if api.users[id] != nil {
			return nil, newAPIError("invalid_arguments")
		}
		c, apiErr := api.findWritableChannel(id)
		if apiErr != nil {
			return nil, apiErr
		}
		api.scheduleShare(c, m)
	}
	return object{"ok": true, "files": fileSummaries}, nil
}

func (api *webAPI) scheduleShare(c *conversation, m *Message) {
	shareFiles := func() {
		api.publishPost(c, m)
		for _, file := range m.Files {
			api.files[file.ID].share = m
		}
	}
	switch delay := api.options.ShareDelay; {
	case delay == 0:
		shareFiles()
	case delay > 0:
		time.AfterFunc(delay, func() {
			api.mu.Lock()
			defer api.unlockAndReportVisible()
			if api.ctx.Err() == nil {
				shareFiles()
			}
		})
	}
}

// getFileInfo returns empty shares until an upload's message exists.
func (api *webAPI) getFileInfo(args arguments) (any, *apiError) {
	file := api.files[args.Get("file")]
	if file == nil || !file.isCompleted {
		return nil, newAPIError("file_not_found")
	}
	shares := object{}
	if m := file.share; m != nil {
		share := object{"ts": m.TS}
		if m.Thread != "" {
			share["thread_ts"] = m.Thread
		}
		shares[fakeserver.SelectValue(api.channels[m.Channel].Private, "private", "public")] = object{m.Channel: []object{share}}
	}
	return object{"ok": true, "file": object{"id": file.ID, "name": file.Name, "shares": shares}}, nil
}

// serveDownload redirects an unauthorized request to the sign-in page, which returns status 200.
func (api *webAPI) serveDownload(w http.ResponseWriter, r *http.Request) {
	if strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ") != BotToken || !api.hasScope("files:read") {
		http.Redirect(w, r, "/signin?redir="+url.QueryEscape(r.URL.Path), http.StatusFound)
		return
	}
	api.mu.Lock()
	var content []byte
	if file := api.files[r.PathValue("file")]; file != nil {
		content = file.Content
	}
	fault := api.takeFault(Download, "")
	api.mu.Unlock()
	if fault != nil {
		writeResponse(w, nil, fault.buildError())
		return
	}
	if content == nil {
		http.NotFound(w, r)
		return
	}
	_, _ = w.Write(content)
}

func serveSignIn(w http.ResponseWriter, _ *http.Request) {
	_, _ = io.WriteString(w, "<!DOCTYPE html><title>Sign in</title>")
}
