package main_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func newRepairRig(t *testing.T) *rig {
	r := newRig(t)
	r.answer("/v1/streams/s", 200, `{"max_events":100,"max_age":"24h0m0s","on_full":"reject"}`)
	r.answer("/v1/streams/endless", 200, `{}`)
	r.answer("/v1/streams/s/groups/g", 200, `{"positions":[{"partition":0,"offset":7,"lag":1},{"partition":1,"offset":6}]}`)
	r.answer("/v1/streams/s/groups/g/move", 200, `{"cursor":"e@0:2,1:9","moves":[{"from":7,"to":2},{"partition":1,"from":6,"to":9}]}`)
	r.answer("/v1/streams/s/groups/g/skip", 204, "")
	r.answer("/v1/streams/s/groups/g/requeue", 200, `{"requeued":1}`)
	r.answer("/v1/streams/s/groups/g/dead-letters", 200, `{"dead_letters":[{"offset":3}]}`)
	r.answer("/v1/streams/s/groups/g/dead-letters/0/3", 200, `{"offset":3,"value":"old"}`)
	return r
}

func TestADestructiveCommandSaysWhatItWillDoAndWithoutATerminalNeedsYes(t *testing.T) {
	r := newRepairRig(t)
	const g = " /v1/streams/s/groups/g"
	for _, c := range []struct{ line, says, does string }{
		{"move s g --to -1h", "5 events to handle again, and 3 passed over", "POST" + g + `/move {"to":"e@0:2,1:9"}`},
		{"skip s g 0:7", "a dead letter of 0:7", "POST" + g + `/skip {"partition":0,"offset":7}`},
		{"dead-letters amend s g 0:3 null", `"old"`, "PATCH" + g + `/dead-letters/0/3 {"value":null}`},
		{"dead-letters discard s g 0:3 0:3", "deletes 1 dead letter", "DELETE" + g + "/dead-letters/0/3"},
		{"dead-letters discard s g --all", "deletes 1 dead letter", "DELETE" + g + "/dead-letters/0/3"},
		{"settings s --max-events 99", "deleted for good", `PATCH /v1/streams/s {"max_events":99}`},
		{"settings s --max-age 90m", "deleted for good", `PATCH /v1/streams/s {"max_age":"1h30m0s"}`},
		{"settings endless --max-age 900h", "deleted for good", `PATCH /v1/streams/endless {"max_age":"900h0m0s"}`},
		{"settings s --on-full drop-oldest", "will delete", `PATCH /v1/streams/s {"on_full":"drop-oldest"}`},
		{"settings s g --filter true", "committed unseen", "PATCH" + g + ` {"filter":"true"}`},
	} {
		_, notes := r.run(1, strings.Fields(c.line)...)
		assert.Contains(t, notes, c.says)
		assert.Contains(t, notes, "give --yes")
		assert.Empty(t, r.changed())
		r.run(0, strings.Fields(c.line+" --yes")...)
		assert.Equal(t, []string{c.does}, r.changed())
	}
}

func TestAHarmlessChangeAsksNothing(t *testing.T) {
	r := newRepairRig(t)
	for _, line := range []string{"settings s --max-events 1000 --max-age 100h", "settings s --max-age none", "settings s g --attempts 9"} {
		_, notes := r.run(0, strings.Fields(line)...)
		assert.Empty(t, notes)
		assert.Len(t, r.changed(), 1)
	}
}

func TestARepairOfWhatIsNotThereFails(t *testing.T) {
	r := newRepairRig(t)
	r.run(0, "move", "s", "g", "--to", "oldest", "--dry-run", "--yes")
	r.run(1, "dead-letters", "discard", "s", "g", "0:3", "0:4", "--yes")
	_, notes := r.run(1, "skip", "s", "g", "0:6", "--yes")
	assert.Contains(t, notes, "stands at 0:7")
	_, notes = r.run(1, "skip", "s", "g", "1:6", "--yes")
	assert.Contains(t, notes, "has handled every event")
	assert.Empty(t, r.changed())
	_, notes = r.run(1, "dead-letters", "requeue", "s", "g", "0:3", "0:4")
	assert.Contains(t, notes, "requeued 1 of 2")
}
