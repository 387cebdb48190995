package simulation_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var runMutations = flag.Bool("mutations", false, "apply mutations that violate each guarantee, and require the simulation to detect them")

// A mutation is an edit to the real source, in which BUG is true only in the run that enables it. All of
// them go into one build, through an overlay.
var mutations = []struct {
	guarantee                  int
	name                       string
	file, pattern, replacement string
}{
	{1, "a failed commit is acknowledged", "conversation/receive.go",
		"err != nil || !change.Inputs[0].Inserted {", "& if BUG { err = nil };"},
	{1, "a top-level message without a mention is stored", "conversation/receive.go",
		"shown == nil || !m.MayBeForRoom()", "& && !BUG"},
	{1, "an unreadable file is retried forever", "conversation/internal/dispatch/files.go",
		"turn.FileFailures++", "&; if BUG { turn.FileFailures = 1 }"},
	{2, "a session creation with an unknown outcome is repeated without a look-up", "conversation/internal/dispatch/send.go",
		"func (s *Turns) findSession(turn *Turn, w *topic.Work) {", "& if BUG { turn.AttemptedAt, turn.isKnownUnsent = time.Time{}, true; s.Tx.Tasks.StartNow(&turn.Task); return };"},
	{2, "a thread's messages are reordered", "conversation/internal/actor/task_queue.go",
		"return other.Order > t.Order", `return (other.Order > t.Order || BUG && t.payload.GetKind() == "turn")`},
	{2, "catch-up repeats a request after a restore", "conversation/internal/backfill/replayer.go",
		"m chat.Message, outcome input.PriorOutcome) error {", `& if BUG { outcome = "" };`},
	{3, "threads are not caught up", "conversation/internal/backfill/run.go",
		"for _, target := range r.targets {", "& if BUG { break };"},
	{3, "a live reply does not wait for the missed ones", "conversation/internal/room/intake.go",
		"m, since := in.Message, in.Gap", "&; if BUG { since = time.Time{} }"},
	{3, "catch-up uses the local clock", "conversation/chat/surface.go",
		"surface.(PlatformClock); isTracked", "& && !BUG"},
	{4, "a post with an unknown outcome is repeated without a look-up", "conversation/internal/delivery/send.go",
		"canFind && !p.isTransient()", "& && !BUG"},
	{4, "a post with an unknown outcome is repeated before its timeout", "conversation/internal/delivery/send.go",
		"case !o.tx.Tasks.DeferUntilCallTimeout(", "case BUG || !o.tx.Tasks.DeferUntilCallTimeout("},
	{4, "a throttled post is skipped", "conversation/internal/delivery/failure.go",
		"throttleFor(process.ClampRetryAfter(classified.RetryAfter))", "&; if BUG { o.finishPost(p) }"},
	{4, "stop leaves unposted output queued", "conversation/internal/delivery/outbox.go",
		"cancelledSeqs := map[int64]bool{}", "&; if BUG { return 0 }"},
	{4, "an unrecognized error is retried forever", "conversation/internal/delivery/failure.go",
		"if code != chat.Unrecognized", "& || BUG"},
	{5, "a panic in Split ends the lease", "conversation/internal/delivery/send.go",
		"o.tx.Env.LogPanic(o.tx.Name, value, debug.Stack())", "&; if BUG { o.tx.RecordError(storage.ErrLeaseLost) }"},
	{5, "a commit is not checked against its fencing token", "store/commit.go",
		"if change.FencingToken != 0", "& && !BUG"},
	{5, "shards are served without being claimed", "conversation/internal/lease/lease.go",
		"keptCount := 0", "&; if BUG { owned, targetCount = nil, shardCount; for number := range shardCount { owned = append(owned, number) } }"},
	{6, "a membership event is ignored", "conversation/access.go",
		"func (e *Engine) invalidateAudience(key chat.SurfaceKey) {", "& if BUG { return };"},
	{6, "a leave event revokes nothing until the members are read", "conversation/internal/audience/grant.go",
		"index >= 0 && grant.From == from", "& && !BUG"},
	{6, "a failed read of the members is not retried", "conversation/internal/audience/checker.go",
		"c.isGrantFailing() && c.GetPause(source) == nil", "& && !BUG"},
	{6, "a stale grant never expires", "conversation/internal/audience/grant.go",
		"c.tx.Now.Sub(next.FailingSince) >= checkTTL", "& && !BUG"},
	{6, "opening a room exposes its private history", "identity/policy_index.go",
		"return Roles{max(role, access.TeamRole), role}", "if BUG { role = max(role, access.TeamRole) }; &"},
	{7, "an agent's hold is ignored", "conversation/internal/room/replies.go",
		"mustHold := reply.Hold", "& && !BUG"},
	{7, "held work is quoted to other people's agents", "conversation/internal/dispatch/turn_builder.go",
		"case entryWork != w &&", "& !BUG &&"},
	{7, "stop makes a held thread public", "conversation/internal/topic/repository.go",
		"bool { return r.IsHeldFor(w, account)", "& && !(BUG && w.Stopped)"},
	{7, "retention makes a held thread public", "store/prune.go",
		`"tag <> ?", storage.HeldTopicTag`, `& + map[bool]string{true: "-"}[BUG]`},
	{7, "forget keeps held answers", "store/erase.go",
		"case slices.Contains(accounts, entry.HeldFor)", "& && !BUG"},
	{7, "threads are shared without the setting", "conversation/internal/dispatch/session.go",
		"isSharingEnabled(handles []string) bool {", "& if BUG { return true };"},
	{8, "anybody can press a confirmation", "conversation/internal/room/buttons.go",
		`card.HeldFor != "" && !b.people.IsSamePerson(press.Account, card.HeldFor)`, "& && !BUG"},
	{8, "a viewer can decide", "conversation/internal/room/buttons.go",
		"case role < identity.Editor &&", "& !BUG &&"},
	{8, "a confirmation never expires", "conversation/internal/room/confirmations.go",
		"card.Action, card.Expires = action, c.tx.Now.Add(confirmationTTL)", "&; if BUG { card.Expires = c.tx.Now.Add(100 * confirmationTTL) }"},
	{9, "text can imitate the gateway's line", "agents/prompt/escape.go",
		"func escapeTag(text string) string {", "& if BUG { return text };"},
	{10, "an unlisted agent's reply is posted", "conversation/internal/room/replies.go",
		"sessions, handle := r.agents.Sessions, session.GetHandle(reply.Sender)", `&; for listed := range session.AgentIDs { if BUG && handle == "" { handle = listed } }`},
}

func TestMutationsAreDetected(t *testing.T) {
	if !*runMutations {
		t.Skip("this builds the engine a second time: add -mutations to turn it on")
	}
	binary := buildMutatedBinary(t)
	for i, mutation := range mutations {
		t.Run(fmt.Sprintf("guarantee %d, %s", mutation.guarantee, mutation.name), func(t *testing.T) {
			t.Parallel()
			violationPattern := regexp.MustCompile(fmt.Sprintf("guarantee %d: .*", mutation.guarantee))
			findViolation := func(seed, mutationIndex int) []byte {
				run := exec.CommandContext(t.Context(), binary, "-test.run=^TestSeeds$", "-test.timeout=2m", "-test.cpu=1", "-seeds=1", fmt.Sprint("-seed=", seed))
				run.Env = append(os.Environ(), fmt.Sprint("ENABLED_MUTATION=", mutationIndex))
				// It is expected to fail.
				output, _ := run.CombinedOutput()
				return violationPattern.Find(output)
			}
			for seed := 1; seed <= 300; seed++ {
				// Index -1 enables no mutation: a seed that fails without it has not detected it.
				if found := findViolation(seed, i); found != nil && findViolation(seed, -1) == nil {
					t.Logf("seed %d (again on replay: %t): %s", seed, findViolation(seed, i) != nil, found)
					return
				}
			}
			t.Error("no seed detected the mutation")
		})
	}
}

// TestMutationsApply fails when a change to the engine removes the text that a mutation edits.
func TestMutationsApply(t *testing.T) { applyMutations(t) }

// applyMutations returns the edited and added source files, by absolute path.
func applyMutations(t *testing.T) map[string]string {
	root, err := filepath.Abs("../../..")
	require.NoError(t, err)
	sources := map[string]string{}
	for i, mutation := range mutations {
		path := filepath.Join(root, mutation.file)
		if sources[path] == "" {
			text, err := os.ReadFile(path)
			require.NoError(t, err)
			sources[path] = string(text)
		}
		require.Equal(t, 1, strings.Count(sources[path], mutation.pattern), "%s no longer has one %q: update the mutation", mutation.file, mutation.pattern)
		// A leading or trailing & stands for what was found.
		replacement := regexp.MustCompile(`^&| &$`).ReplaceAllLiteralString(mutation.replacement, " "+mutation.pattern)
		sources[path] = strings.Replace(sources[path], mutation.pattern, strings.ReplaceAll(replacement, "BUG", fmt.Sprintf(`(enabledMutation == "%d")`, i)), 1)
		if storageImport := `"github.com/roomgate/roomgate/conversation/storage"`; strings.Contains(replacement, "storage.") && !strings.Contains(sources[path], storageImport) {
			sources[path] = strings.Replace(sources[path], "import (", "import ("+storageImport, 1)
		}
		sources[filepath.Join(filepath.Dir(path), "mutation.go")] = fmt.Sprintf(
			"package %s\nimport \"os\"\nvar enabledMutation = os.Getenv(\"ENABLED_MUTATION\")\n", filepath.Base(filepath.Dir(path)))
	}
	return sources
}

func buildMutatedBinary(t *testing.T) string {
	directory, replace := t.TempDir(), map[string]string{}
	for path, text := range applyMutations(t) {
		replace[path] = filepath.Join(directory, fmt.Sprint(len(replace), ".go"))
		require.NoError(t, os.WriteFile(replace[path], []byte(text), 0o600))
	}
	overlay, err := json.Marshal(map[string]any{"Replace": replace})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(directory, "overlay.json"), overlay, 0o600))
	binary := filepath.Join(directory, "mutated.test")
	output, err := exec.CommandContext(t.Context(), "go", "test", "-c", "-vet=off", "-o", binary, "-overlay", filepath.Join(directory, "overlay.json")).CombinedOutput()
	require.NoError(t, err, "%s", output)
	return binary
}
