package teams

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/roomgate/roomgate/conversation/chat"
)

const (
	// findMargin covers the error in a post's attempt time.
	findMargin = time.Minute
	// searchTimeout bounds a search, which continues after the FindPost call that started it times out.
	searchTimeout = 10 * time.Minute
	// claimTTL exceeds any downtime between a claim and the commit of its receipt.
	claimTTL          = 30 * 24 * time.Hour
	postCacheCapacity = 4096
)

var (
	errSearchInProgress = errors.New("the search for the post is still reading from Graph")
	errPostInFlight     = errors.New("an identical post is in flight")
)

// postTracker holds this process's state of the channel posts that the engine has not yet recorded.
type postTracker struct {
	// sentKeys maps the messageRef of each recent post to its [chat.Post.Key].
	sentKeys *lru.Cache[messageRef, string]
	searches *lru.Cache[searchID, *postSearch]

	mu       sync.Mutex
	inFlight map[postContent]int
}

type messageRef struct{ channel, id string }

type postContent struct {
	destination                    chat.Destination
	systemText, author, text, code string
}

type searchID struct {
	key         string
	sinceMillis int64
}

type postSearch struct {
	startedAt time.Time
	// isFinal reports that the search started after the last moment at which the post could arrive.
	isFinal bool
	// done is closed once receipt and err are set. receipt.ID is empty if the post was not found.
	done    chan struct{}
	receipt chat.Receipt
	err     error
}

func newPostTracker() *postTracker {
	// lru.New fails only for a capacity below 1.
	sentKeys, _ := lru.New[messageRef, string](postCacheCapacity)
	searches, _ := lru.New[searchID, *postSearch](postCacheCapacity)
	return &postTracker{sentKeys: sentKeys, searches: searches, inFlight: map[postContent]int{}}
}

func getPostContent(post chat.Post) postContent {
	return postContent{post.Destination, post.SystemText, post.Author, post.Text, post.Code}
}

// trackSend marks post as in flight until the returned function is called with its message id, which
// is empty after a failure.
func (t *postTracker) trackSend(post chat.Post) (finishSend func(messageID string)) {
	content := getPostContent(post)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.inFlight[content]++
	return func(messageID string) {
		if messageID != "" {
			t.sentKeys.Add(messageRef{post.Destination.Channel, messageID}, post.Key)
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.inFlight[content]--; t.inFlight[content] == 0 {
			delete(t.inFlight, content)
		}
	}
}

func (t *postTracker) isInFlight(post chat.Post) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.inFlight[getPostContent(post)] > 0
}

// FindPost implements [chat.Finder] for channels. A post in a 1:1 chat is never found, because the app has no
// permission to read chats.
//
// A search can need more Graph requests than the rate limit allows within ctx. FindPost then returns a Throttled
// error, and the next call for the same attempt resumes that search.
func (a *app) FindPost(ctx context.Context, post chat.Post, since time.Time) (chat.Receipt, bool, error) {
	if post.Destination.User != "" {
		a.env.Log.Info("a 1:1 chat cannot be searched, so a post with an unknown outcome may be repeated", "key", post.Key)
		return chat.Receipt{}, false, nil
	}
	id := searchID{post.Key, since.UnixMilli()}
	search, isResumed := a.posts.searches.Get(id)
	if !isResumed {
		search = a.startSearch(ctx, id, post, false)
	}
	select {
	case <-search.done:
		a.posts.searches.Remove(id)
	case <-ctx.Done():
		return chat.Receipt{}, false, newThrottledError(time.Second, errSearchInProgress)
	}
	found := search.receipt.ID != ""
	if !found && search.err == nil && isResumed && !search.isFinal {
		// The engine treats "not found" as valid at the time of this call, but the post may have arrived after the
		// search read Graph.
		a.startSearch(ctx, id, post, time.Since(search.startedAt) >= chat.CallTimeout)
		return chat.Receipt{}, false, newThrottledError(time.Second, errSearchInProgress)
	}
	return search.receipt, found, search.err
}

func (a *app) startSearch(ctx context.Context, id searchID, post chat.Post, isFinal bool) *postSearch {
	search := &postSearch{startedAt: time.Now(), isFinal: isFinal, done: make(chan struct{})}
	a.posts.searches.Add(id, search)
	go func() {
		defer close(search.done)
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), searchTimeout)
		defer cancel()
		search.receipt, search.err = a.searchChannel(ctx, post, time.UnixMilli(id.sinceMillis))
	}()
	return search
}

func (a *app) searchChannel(ctx context.Context, post chat.Post, since time.Time) (chat.Receipt, error) {
	messages, err := a.readMessages(ctx, post.Destination, since.Add(-findMargin))
	switch errorCode, _ := chat.ClassifyError(err); {
	case errorCode == chat.DestinationNotFound || errorCode == chat.ChannelUnavailable:
		a.env.Log.Warn("the channel or thread cannot be searched, so a post with an unknown outcome may be repeated", "channel", post.Destination.Channel, "error", err)
		return chat.Receipt{}, nil
	case err != nil:
		return chat.Receipt{}, err
	}
	expected := computeActivityFingerprint(a.composeActivity(post))
	for _, message := range messages {
		if !a.isOwnIdentity(message.From) || message.ReplyToID != post.Destination.Thread {
			continue
		}
		actual := computeGraphFingerprint(message)
		isMatch := expected.matchesMessage(actual)
		if isMatch && actual.key == "" {
			if isMatch, err = a.claimMessage(ctx, post, message.ID); err != nil {
				return chat.Receipt{}, err
			}
		}
		if isMatch {
			return chat.Receipt{ID: message.ID, Channel: post.Destination.Channel, Thread: cmp.Or(post.Destination.Thread, message.ID)}, nil
		}
	}
	return chat.Receipt{}, nil
}

// claimMessage assigns messageID, which matches post only by content, to post.Key. It reports false
// if another post owns the message. The claim is stored, so it holds across processes and crashes.
func (a *app) claimMessage(ctx context.Context, post chat.Post, messageID string) (bool, error) {
	channel := post.Destination.Channel
	// A send adds to sentKeys before it leaves inFlight, so the two are read in the opposite order.
	isInFlight := a.posts.isInFlight(post)
	if ownerKey, isSent := a.posts.sentKeys.Peek(messageRef{channel, messageID}); isSent {
		return ownerKey == post.Key, nil
	}
	isRecorded, err := a.env.Engine.IsPostRecorded(ctx, a.env.Name, channel, messageID)
	switch {
	case err != nil:
		return false, chat.NewError(chat.Unavailable, fmt.Errorf("reading the receipt of message %s: %w", messageID, err))
	case isRecorded:
		return false, nil
	case isInFlight:
		return false, newThrottledError(time.Second, errPostInFlight)
	}
	var ownerKey string
	err = a.env.Values.UpdateValue(ctx, a.references.prefix+"claim/"+channel+"/"+messageID, claimTTL, func(stored []byte) ([]byte, error) {
		ownerKey = cmp.Or(string(stored), post.Key)
		return []byte(ownerKey), nil
	})
	if err != nil {
		return false, chat.NewError(chat.Unavailable, fmt.Errorf("claiming message %s: %w", messageID, err))
	}
	return ownerKey == post.Key, nil
}
