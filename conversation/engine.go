package conversation

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roomgate/roomgate/identity"
)

// sweepInterval is the period of the process's one timer, which looks only at what is in memory.
const sweepInterval = 5 * time.Second

// Options are what an [Engine] is built from.
type Options struct {
	Store Store
	// Log never gets anybody's text. Nil discards.
	Log *slog.Logger
}

// Engine runs a team's conversations. Call Configure, then Start or Load.
type Engine struct {
	store   Store
	log     *slog.Logger
	process string
	people  *people
	config  atomic.Pointer[config]
	counts  counters

	// tenure is nil while the process holds no term.
	tenure atomic.Pointer[tenure]
	// ticks orders a room's readings of its inputs against the commits that add to them.
	ticks atomic.Int64
	// beat asks the lease keeper for a round ahead of its timer.
	beat signal
	// rescan is set when an input may have been committed without its room being woken.
	rescan atomic.Bool
	// poisoned holds the keys of inputs whose handling panicked. They stay stored, unhandled.
	poisoned sync.Map

	// published and disagreeing belong to the lease keeper, and outlast a tenure.
	published   string
	disagreeing bool

	apps     sync.Map // app name → *appState
	watchers watchers
	erasures atomic.Int64
	// grantRefreshTimes maps a room's name to the time of the last requestGrantRefresh.
	grantRefreshTimes sync.Map
	// admissionMu serialises AdmitVisitor, which reads and rewrites a fact.
	admissionMu sync.Mutex

	// ctx is set by Start and ends with Stop.
	ctx     context.Context
	cancel  context.CancelFunc
	started atomic.Bool
	running sync.WaitGroup
}

// config is a [Setup] indexed for look-up. It never changes once built.
type config struct {
	Setup
	rooms map[string]*Room
	// shown is the room of each surface; sourcing, the rooms that take their members from it.
	shown    map[SurfaceKey]*Room
	sourcing map[SurfaceKey][]*Room
	// version rises with each Configure.
	version int64
	policy  func() publishedPolicy
}

// New returns an engine that does nothing yet.
func New(options Options) *Engine {
	host, _ := os.Hostname()
	e := &Engine{store: options.Store, log: options.Log, process: fmt.Sprintf("%s/%d", host, os.Getpid()), beat: newSignal()}
	if e.log == nil {
		e.log = slog.New(slog.DiscardHandler)
	}
	e.people = newPeople(e)
	e.ctx, e.cancel = context.WithCancel(context.Background())
	e.config.Store(&config{policy: lazyPolicy(identity.Policy{})})
	return e
}

// Configure replaces the set-up. Messages in flight are kept, and every audience is judged again.
func (e *Engine) Configure(setup Setup) {
	next := &config{
		Setup:    setup,
		rooms:    make(map[string]*Room, len(setup.Rooms)),
		shown:    make(map[SurfaceKey]*Room, len(setup.Rooms)),
		sourcing: map[SurfaceKey][]*Room{},
		version:  e.config.Load().version + 1,
		policy:   lazyPolicy(setup.Policy),
	}
	next.Rooms = slices.Clone(setup.Rooms)
	for i := range next.Rooms {
		room := &next.Rooms[i]
		next.rooms[room.Name] = room
		for _, surface := range room.Surfaces {
			next.shown[surface] = room
		}
		if from := next.membersFrom(room.Name); from != "" {
			next.sourcing[from] = append(next.sourcing[from], room)
		}
	}
	e.people.SetPolicy(setup.Policy)
	e.config.Store(next)
	e.scheduleChannelSync()
	e.rescan.Store(true)
	e.accessChanged("")
	e.beat.raise()
}

func (c *config) membersFrom(room string) SurfaceKey {
	return SurfaceKey(c.Policy.Rooms[room].MembersFrom)
}

func (c *config) private(room string) bool { return c.Policy.Rooms[room].TeamRole == identity.NoRole }

func (c *config) personal(app string) bool {
	_, personal := c.Surfaces[app].(Personal)
	return personal
}

// Serves reports whether a room is shown in a channel or takes its members from it.
func (e *Engine) Serves(app, channel string) bool {
	cfg, key := e.config.Load(), NewSurfaceKey(app, channel)
	return cfg.shown[key] != nil || cfg.sourcing[key] != nil
}

// Load prepares the engine for a command that reads, or records a request for the running gateway.
func (e *Engine) Load(ctx context.Context) error { return e.people.loadAll(ctx) }

// Start takes a share of the rooms, resumes their unfinished work, and from then on handles what is
// received and follows each feed to its surfaces, until Stop. Ctx bounds only the start.
func (e *Engine) Start(ctx context.Context) error {
	if err := e.Load(ctx); err != nil {
		return err
	}
	first, err := e.join(ctx)
	// A busy database can take longer than a lease lasts.
	for retryCount := 0; retryCount < maxReadRetries && ctx.Err() == nil && (errors.Is(err, context.DeadlineExceeded) || endsLease(err)); retryCount++ {
		first, err = e.join(ctx)
	}
	if err != nil {
		return err
	}
	e.started.Store(true)
	e.running.Go(func() { e.keepLeases(first) })
	e.running.Go(func() { e.store.Listen(e.ctx, e.wake) })
	e.running.Go(e.sweepLoop)
	e.running.Go(e.pruneLoop)
	e.apps.Range(func(_, state any) bool {
		e.catchUpIfBehind(state.(*appState))
		return true
	})
	return nil
}

// Stop lets calls in flight finish, records their results and gives the leases back.
func (e *Engine) Stop() {
	e.started.Store(false)
	e.cancel()
	e.running.Wait()
}

// Ready returns why the engine can't do its work, or nil.
func (e *Engine) Ready() error {
	if !e.started.Load() {
		return errors.New("the engine is not running")
	}
	if t := e.tenure.Load(); t == nil || !t.holds() {
		return errors.New("the database can't be written to")
	}
	return nil
}

func (e *Engine) sweepLoop() {
	for sleep(e.ctx, sweepInterval) {
		if e.rescan.Load() {
			e.beat.raise()
		}
		e.eachRoom((*room).sweepIfDue)
		e.apps.Range(func(_, state any) bool {
			e.tendApp(state.(*appState))
			return true
		})
	}
}

// eachRoom visits the rooms that this process has in memory.
func (e *Engine) eachRoom(visit func(*room)) {
	if t := e.tenure.Load(); t != nil {
		for _, held := range t.heldShards() {
			for _, r := range held.residents() {
				visit(r)
			}
		}
	}
}
