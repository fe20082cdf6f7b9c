package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
)

// A batch starts within the gateway's default limits, and shrinks if the server's are lower.
const (
	batchEvents = 1000
	batchBytes  = 1 << 20
)

func (a *app) publishCommand() *cobra.Command {
	var common envelope
	var file, form string
	var headers []string
	var topic bool
	cmd := &cobra.Command{
		Use:   "publish STREAM [JSON]",
		Short: "Append events to a stream, or publish them on a topic",
		Long: `Append events to a stream, or publish them on a topic.

The whole input is read first, and nothing is sent if it is not JSON. --as says what it holds:

  values     Each JSON value is an event, as in JSON Lines. This is the default.
  items      Each item of an array is an event.
  envelopes  Each value or item is {key, id, time, headers, value}, as tail --json prints.`,
		Example: `  eventbusctl publish orders '{"total": 250}' --key ann --id order-1
  eventbusctl publish orders --as envelopes --file orders.jsonl`,
		Args:              takes(1, 2),
		ValidArgsFunction: a.completeTarget(&topic),
	}
	cmd.RunE = a.action(func(ctx context.Context, args []string) (err error) {
		if !utf8.ValidString(strings.Join(append(headers, common.Key, common.ID), " ")) {
			return usagef("the key, id and headers must be UTF-8")
		}
		if common.Headers, err = parseHeaders(headers); err != nil {
			return err
		}
		if form == asEnvelopes && (topic || common.Key != "" || common.ID != "" || len(headers) > 0) {
			return usagef("envelopes go to a stream, with their own keys, ids and headers")
		}
		in, err := a.readJSON(ctx, args[1:], file)
		if err == nil {
			err = in.takeAs(form, file != "")
		}
		switch {
		case err != nil:
			return err
		case len(in.values) == 0:
			return fmt.Errorf("%s holds no events", in.source)
		case topic:
			return a.publish(ctx, args[0], in)
		case common.ID != "" && len(in.values) > 1:
			return usagef("with one --id for %d events, only the first would be stored: give each its own, with --as envelopes", len(in.values))
		case form != asEnvelopes:
			err = in.wrap(common)
		}
		if err != nil {
			return err
		}
		return a.append(ctx, args[0], in)
	})
	flags := cmd.Flags()
	flags.StringVarP(&file, "file", "f", "", "read the events from a `file`, or - for standard input")
	flags.StringVar(&common.Key, "key", "", "events with one key stay in order")
	flags.StringVar(&common.ID, "id", "", "makes the command safe to repeat")
	flags.StringArrayVarP(&headers, "header", "H", nil, "a header, as `name:value`; repeatable")
	flags.StringVar(&form, "as", "", "the input's `form`: values, items or envelopes")
	completeFlag(cmd, "as", asValues, asItems, asEnvelopes)
	flags.BoolVar(&topic, "topic", false, "the name is a topic's")
	for _, part := range []string{"key", "id", "header"} {
		cmd.MarkFlagsMutuallyExclusive("topic", part)
	}
	return cmd
}

func parseHeaders(pairs []string) (map[string]string, error) {
	headers := map[string]string{}
	for _, pair := range pairs {
		name, value, found := strings.Cut(pair, ":")
		name = strings.TrimSpace(name)
		if _, repeated := headers[name]; !found || name == "" || repeated {
			return nil, usagef("--header %q must be name:value, with a name of its own", pair)
		}
		headers[name] = strings.TrimSpace(value)
	}
	return headers, nil
}

// failure says where in the input the work stopped, so that the user can send the rest.
func (in input) failure(done int, err error) error {
	if len(in.values) == 1 {
		return err
	}
	rest := "were not"
	if transient(err) {
		rest = "are unconfirmed: some may have been accepted too"
	}
	return fmt.Errorf("%w; the first %d of %d events were accepted, and those from line %d on %s",
		err, done, len(in.values), in.lines[min(done, len(in.lines)-1)], rest)
}

func (a *app) append(ctx context.Context, stream string, in input) error {
	receipts, err := a.sendBatches(ctx, stream, in)
	if err != nil {
		return in.failure(len(receipts), err)
	}
	result := struct {
		Receipts []receipt `json:"receipts"`
	}{receipts}
	duplicates := 0
	for _, r := range receipts {
		if r.Duplicate {
			duplicates++
		}
	}
	switch {
	case len(receipts) == 1 && duplicates == 1:
		return a.report(result, "An event with this id is already stored, at %v.", receipts[0].position)
	case len(receipts) == 1:
		return a.report(result, "Stored 1 event, at %v.", receipts[0].position)
	case duplicates > 0:
		return a.report(result, "Stored %s, and passed over %d whose id was known.", count(len(receipts)-duplicates, "event"), duplicates)
	}
	return a.report(result, "Stored %d events.", len(receipts))
}

func (a *app) sendBatches(ctx context.Context, stream string, in input) ([]receipt, error) {
	bar, done := a.progress("Publishing", int64(len(in.values)))
	defer done()
	receipts := []receipt{}
	for limit := batchEvents; len(receipts) < len(in.values); {
		batch := nextBatch(in.values[len(receipts):], limit)
		var answer struct{ Receipts []receipt }
		err := a.server.call(ctx, http.MethodPost, streamPath(stream)+"/batch", batch, &answer)
		p, refused := errors.AsType[*problem](err)
		switch {
		case refused && p.Status == http.StatusRequestEntityTooLarge && p.Index == nil && len(p.Receipts) == 0 && len(batch) > 1:
			limit = len(batch) / 2
			continue
		case refused && p.Index != nil && *p.Index >= 0 && *p.Index < len(batch) && len(in.values) > 1:
			err = fmt.Errorf("%s, line %d: %w", in.source, in.lines[len(receipts)+*p.Index], err)
		case err == nil && len(answer.Receipts) != len(batch):
			err = a.server.errNotGateway()
		}
		if refused {
			receipts = append(receipts, p.Receipts...)
		}
		if err != nil {
			return receipts, err
		}
		receipts = append(receipts, answer.Receipts...)
		_ = bar.Add(len(batch))
	}
	return receipts, nil
}

func nextBatch(values []json.RawMessage, limit int) []json.RawMessage {
	n := 1
	for size := len(values[0]); n < min(limit, len(values)) && size+len(values[n]) <= batchBytes; n++ {
		size += len(values[n])
	}
	return values[:n]
}

func (a *app) publish(ctx context.Context, topic string, in input) error {
	var result struct {
		Reports []json.RawMessage `json:"reports"`
	}
	bar, done := a.progress("Publishing", int64(len(in.values)))
	missed := 0
	for i, value := range in.values {
		var raw json.RawMessage
		var report struct{ Failed, Dropped int }
		if err := a.server.call(ctx, http.MethodPost, topicPath(topic)+"/events", value, &raw, &report); err != nil {
			done()
			return in.failure(i, err)
		}
		result.Reports, missed = append(result.Reports, raw), missed+report.Failed+report.Dropped
		_ = bar.Add(1)
	}
	done()
	if missed > 0 {
		a.notef("Deliveries that failed or were dropped: %d.", missed)
	}
	return a.report(result, "Published %s.", count(len(in.values), "event"))
}
