package jsonloss_test

import (
	"encoding/json"
	"math/big"
	"net/netip"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/eventbus/eventbus/internal/jsonloss"
)

type (
	stamped struct {
		time.Time
		Cents int
	}
	Order   struct{ ID string }
	Payment struct{ ID string }
	Tagged  struct {
		Ref string `json:"ID"`
	}
	level    int
	defaults struct{ Retries int }
	// complete embeds a time, and has methods of its own.
	complete struct {
		time.Time
		Cents, Cached int
	}
	node struct {
		Next *node
		Any  any
	}
)

func (level) MarshalText() ([]byte, error) { return []byte("high"), nil }

func (d *defaults) UnmarshalJSON(data []byte) error {
	type plain defaults
	return json.Unmarshal(data, (*plain)(d))
}

func (c complete) MarshalJSON() ([]byte, error) { return json.Marshal([]any{c.Time, c.Cents}) }

var noon = time.Date(2026, 1, 2, 12, 0, 0, 0, time.UTC)

func TestCheckNamesTheFieldThatWouldBeLost(t *testing.T) {
	lossy := stamped{noon, 5}
	for _, c := range []struct {
		field string
		value any
	}{
		{"Cents", &lossy},
		{"stamped.Cents", &struct{ stamped }{lossy}},
		{"Items.Cents", &struct{ Items []*stamped }{[]*stamped{nil, &lossy}}},
		{"Cents", &map[string][1]stamped{"a": {lossy}}},
		{"Next.Any.Cents", &node{Next: &node{Any: []any{1, lossy}}}},
		{"Port", &struct {
			netip.Addr
			Port int
		}{netip.IPv6Loopback(), 80}},
		{"Unit", &struct {
			*big.Int
			Unit string
		}{big.NewInt(1), "kg"}},
		{"Text", &struct {
			level
			Text string
		}{1, "x"}},
		{"Time", &struct {
			time.Time
			*big.Int
		}{Time: noon}},
		{"Name", &struct {
			defaults
			Name string
		}{Name: "x"}},
		{"Payment.ID", &struct {
			Order
			*Payment
		}{Payment: &Payment{"p"}}},
		{"Order.ID", &struct {
			Order
			ID int
		}{Order{"o"}, 1}},
		{"Order.ID", &struct {
			Order
			Tagged
		}{Order{"o"}, Tagged{"t"}}},
	} {
		assert.True(t, jsonloss.Possible(reflect.TypeOf(c.value)), "%T", c.value)
		assert.ErrorContains(t, jsonloss.Check(c.value), "the field "+c.field+",", "%T", c.value)
	}
}

func TestCheckPassesValuesThatLoseNothing(t *testing.T) {
	for _, value := range []any{
		&stamped{Time: noon},
		&struct{ time.Time }{noon},
		&struct{ *stamped }{&stamped{Time: noon}},
		&complete{noon, 5, 6},
		&node{Any: map[string]any{"at": noon, "none": nil}},
		&struct {
			time.Time
			Cached int `json:"-"`
			hidden int
		}{noon, 1, 2},
		&struct {
			Order
			ID int
		}{ID: 1},
		&struct {
			Order   `json:"order"`
			Payment `json:"payment"`
		}{Order{"o"}, Payment{"p"}},
		&struct{ defaults }{defaults{3}},
	} {
		assert.NoError(t, jsonloss.Check(value), "%T", value)
	}
}

func TestOrdinaryTypesNeedNoCheck(t *testing.T) {
	assert.False(t, jsonloss.Possible(reflect.TypeFor[struct {
		Order
		At    time.Time
		Raw   json.RawMessage
		Items map[string][]*Payment
	}]()))
}
