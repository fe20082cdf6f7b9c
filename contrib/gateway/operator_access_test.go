package gateway_test

import (
	"errors"
	"net/http"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/eventbus/eventbus/contrib/gateway"
)

// operatorRequests has a request for each of an operator's actions.
var operatorRequests = map[gateway.Action]string{
	gateway.ConfigureStream: "PATCH " + streamS,
	gateway.ConfigureGroup:  "PATCH " + groupG,
	gateway.Pause:           "POST " + groupG + "/pause",
	gateway.Move:            "POST " + groupG + "/move",
	gateway.Skip:            "POST " + groupG + "/skip",
	gateway.ReadDeadLetters: "GET " + groupG + "/dead-letters",
	gateway.Discard:         "DELETE " + groupG + "/dead-letters/0/0",
	gateway.Amend:           "PATCH " + groupG + "/dead-letters/0/0",
	gateway.Requeue:         "POST " + groupG + "/requeue",
	gateway.Backup:          "GET /v1/backup?stream=s",
	gateway.Restore:         "POST /v1/restore?stream=s",
}

// powersOf returns the operator's actions whose requests get past an authorizer.
func powersOf(t *testing.T, allows func(*http.Request, gateway.Action) bool) (powers []gateway.Action) {
	authorize := func(r *http.Request, a gateway.Access) error {
		if allows(r, a.Action) {
			return nil
		}
		return errors.New("no")
	}
	withArchiver(t, authorize, func(_ *testing.T, s *site, _ *archiver) {
		for action, line := range operatorRequests {
			if s.do(line, "").status != http.StatusForbidden {
				powers = append(powers, action)
			}
		}
	})
	return powers
}

func TestEachOfAnOperatorsActionsCanBeGrantedAlone(t *testing.T) {
	for action := range operatorRequests {
		assert.Equal(t, []gateway.Action{action}, powersOf(t, func(_ *http.Request, a gateway.Action) bool { return a == action }))
	}
}

func TestAnAuthorizerThatListsOnlyOrdinaryActionsKeepsItsDeadLettersAndGainsNothing(t *testing.T) {
	powers := powersOf(t, func(_ *http.Request, a gateway.Action) bool {
		return operatorRequests[a] == "" && slices.Contains(gateway.Actions(), a)
	})
	assert.ElementsMatch(t, []gateway.Action{gateway.ReadDeadLetters, gateway.Discard}, powers)
}

func TestAnAuthorizerThatListsWhatIsForbiddenGivesNoNewPowerByAccident(t *testing.T) {
	for _, banned := range []gateway.Action{gateway.CreateStream, gateway.DeleteStream, gateway.Append, gateway.Follow, gateway.DeleteGroup} {
		powers := powersOf(t, func(_ *http.Request, a gateway.Action) bool { return a != banned })
		assert.ElementsMatch(t, []gateway.Action{gateway.ReadDeadLetters, gateway.Discard}, powers, banned)
	}
	assert.Empty(t, powersOf(t, func(_ *http.Request, a gateway.Action) bool { return a != gateway.Consume }))
	assert.ElementsMatch(t, []gateway.Action{gateway.ReadDeadLetters, gateway.Backup},
		powersOf(t, func(r *http.Request, a gateway.Action) bool {
			return a != gateway.Consume || r.Method == http.MethodGet
		}))
	assert.Len(t, powersOf(t, func(_ *http.Request, a gateway.Action) bool { return a != gateway.Inspect }), len(operatorRequests))
}
