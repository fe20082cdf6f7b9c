package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/tmaxmax/go-sse"
)

const (
	// minSilence is three of the gateway's keep-alive intervals.
	minSilence = 45 * time.Second
	// maxEventSize is far more than any engine stores.
	maxEventSize = 256 << 20
)

func (a *app) tailCommand() *cobra.Command {
	t := &tail{app: a, query: url.Values{}}
	var filter, from, partitions string
	var last uint
	cmd := &cobra.Command{
		Use:   "tail STREAM",
		Short: "Print events as they arrive",
		Long: `Print events as they arrive, until interrupted. No group is affected.

After a dropped connection, a stream goes on with no gap or repeat. A topic keeps
nothing, so what is published meanwhile is missed.`,
		Example: `  eventbusctl tail orders --from -10m --filter 'value.total > 100'
  eventbusctl tail orders --no-follow --json > orders.jsonl`,
		Args: takes(1, 1),
	}
	cmd.ValidArgsFunction = a.completeTarget(&t.topic)
	cmd.RunE = a.action(func(ctx context.Context, args []string) error {
		if cmd.Flags().Changed("last") {
			from = fmt.Sprint("last:", last)
		}
		for name, value := range map[string]string{"filter": filter, "from": from, "partitions": partitions} {
			if value != "" {
				t.query.Set(name, value)
			}
		}
		if t.path = streamPath(args[0]); t.topic {
			t.path = topicPath(args[0])
		}
		if t.stored {
			t.query.Set("follow", "false")
		}
		return t.run(ctx)
	})
	flags := cmd.Flags()
	flags.StringVar(&filter, "filter", "", "a CEL `expression` over value, headers, key, id, time, partition and offset")
	flags.StringVar(&from, "from", "", "the `start`: "+startForms+" (default newest, or oldest with --no-follow)")
	flags.UintVarP(&last, "last", "n", 0, "start with the last `N` events")
	flags.StringVar(&partitions, "partitions", "", "only the partitions in this `list`, such as 0,2")
	flags.BoolVar(&t.stored, "no-follow", false, "end after the events that are stored now")
	flags.BoolVar(&t.topic, "topic", false, "the name is a topic's")
	cmd.MarkFlagsMutuallyExclusive("topic", "from", "last")
	cmd.MarkFlagsMutuallyExclusive("topic", "partitions")
	cmd.MarkFlagsMutuallyExclusive("topic", "no-follow")
	return cmd
}

// A tail prints an event stream, over as many connections as it takes.
type tail struct {
	*app
	path          string
	query         url.Values
	topic, stored bool

	heard   time.Time // when the last event of any kind came; zero until the server has accepted the request
	dropped bool      // the user has been told that the connection is down
}

func (t *tail) run(ctx context.Context) error {
	for {
		err := t.follow(ctx)
		switch {
		case ctx.Err() != nil && !t.stored:
			return nil // the usual way to end
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case err == nil, t.heard.IsZero(), t.writeErr != nil, !transient(err):
			return err
		case t.stored && t.dropped && time.Since(t.heard) > t.server.timeout:
			return fmt.Errorf("not every event was read: %w", err)
		case !t.dropped:
			t.dropped = true
			t.notef("Reconnecting: %v", err)
		}
		select {
		case <-time.After(250*time.Millisecond + rand.N(time.Second)):
		case <-ctx.Done():
		}
	}
}

// follow prints what one connection brings. It returns nil only if the server has sent everything.
func (t *tail) follow(ctx context.Context) error {
	body, err := t.server.download(ctx, withQuery(t.path+"/events", t.query), max(t.server.timeout, minSilence))
	if err != nil {
		return err
	}
	defer body.Close()
	if !strings.HasPrefix(body.Header.Get("Content-Type"), "text/event-stream") {
		return t.server.errNotGateway()
	}
	for e, err := range sse.Read(body, &sse.ReadConfig{MaxEventSize: maxEventSize}) {
		if err != nil {
			return fmt.Errorf("the connection broke: %w", err)
		}
		if e.Type == "end" {
			return endOf([]byte(e.Data))
		}
		if err := errors.Join(t.print(e), t.writeErr); err != nil {
			return err
		}
		if t.heard = time.Now(); e.LastEventID != "" {
			t.query.Set("from", e.LastEventID)
		}
	}
	return errors.New("the server closed the connection")
}

func endOf(data []byte) error {
	var end struct{ Reason, Detail string }
	if err := json.Unmarshal(data, &end); err != nil || end.Reason == "complete" {
		return err
	}
	return &problem{Code: end.Reason, Detail: end.Detail}
}

func (t *tail) print(e sse.Event) error {
	switch e.Type {
	case "ready":
		if t.dropped && t.topic {
			t.notef("Reconnected. What was published meanwhile was missed.")
		} else if t.dropped {
			t.notef("Reconnected.")
		}
		t.dropped = false
	case "reset":
		t.notef("The stream was created anew or restored, so it is read from its start.")
	case "gap":
		var gap struct {
			position
			Lost uint64
		}
		if err := json.Unmarshal([]byte(e.Data), &gap); err != nil {
			return err
		}
		t.notef("The server no longer has %s from %v on.", count(gap.Lost, "event"), gap.position)
	case "":
		return t.printEvent(json.RawMessage(e.Data))
	}
	return nil
}

func (t *tail) printEvent(data json.RawMessage) error {
	if t.json {
		return t.printJSON(data)
	}
	var e event
	if err := json.Unmarshal(data, &e); err != nil {
		return err
	}
	if t.topic {
		t.printf("%s", e.payload())
	} else {
		t.printf("%v  %s  %s  %s", e.position, timestamp(e.Time), strconv.QuoteToGraphic(e.Key), e.payload())
	}
	return nil
}
