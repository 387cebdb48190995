package simulation

import (
	"fmt"
	"time"

	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/internal/test/simulation/checker"
)

// Storage is the real database, with the operations that an admin runs on it directly.
type Storage interface {
	storage.Store
	// CreateBackup copies the database, and RestoreBackup replaces the database with that copy.
	CreateBackup()
	RestoreBackup()
	// DumpRows returns every row of every table as text.
	DumpRows() []string
}

// Deletion is a way in which a run deletes committed data.
type Deletion string

// The deletions. Each occurs at the run's midpoint.
const (
	NoDeletion Deletion = ""
	// Retention sets a retention period, and makes the downtime exceed it.
	Retention Deletion = "retention"
	// Forget erases one person while the gateways run.
	Forget Deletion = "forget"
	// Restore restores a backup that was taken after a quarter of the steps.
	Restore Deletion = "restore"
)

const (
	// retentionPeriod is the shortest that the config allows.
	retentionPeriod = 24 * time.Hour
	// pruneTimeout is how long after a restart the first prune has finished.
	pruneTimeout = 75 * time.Second
)

func (w *simulator) createBackup() {
	w.store.CreateBackup()
	w.runLocked(func() {
		w.History.Restore = &checker.Restore{BackupAt: w.getElapsed(), At: checker.Never}
		w.appendTrace("the database is backed up")
	})
}

func (w *simulator) restoreBackup() {
	w.store.RestoreBackup()
	w.runLocked(func() {
		w.History.Restore.At = w.getElapsed()
		w.appendTrace("the database is restored")
	})
}

// forgetPerson runs the forget command, in a process of its own, until it succeeds.
func (w *simulator) forgetPerson(random randomSource, person string) {
	erasure := &checker.Erasure{Person: person, Began: w.getElapsed(), At: checker.Never}
	w.runLocked(func() { w.History.Erasure = erasure })
	for attempt := 1; ; attempt++ {
		time.Sleep(random.drawDuration(time.Second))
		p := w.newProcess(fmt.Sprint("forget", attempt))
		w.runLocked(func() { p.engine.Configure(p.buildSetup()) })
		err := p.engine.Load(p.alive)
		if err == nil {
			err = p.engine.ForgetPerson(p.alive, getAccount(slack, person))
		}
		p.kill()
		if err == nil {
			break
		}
	}
	w.runLocked(func() {
		erasure.At = w.getElapsed()
		w.appendTrace("%s is forgotten", person)
	})
	w.readWebViews(random, person)
}

// forcePrune restarts every gateway, and waits for the prune that follows a start.
func (w *simulator) forcePrune() {
	w.runLocked(func() {
		w.History.PruneAt = w.getElapsed()
		w.appendTrace("every gateway is restarted")
		for _, p := range w.gateways {
			p.stop()
		}
	})
	time.Sleep(pruneTimeout)
}
