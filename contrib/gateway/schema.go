package gateway

import (
	"context"
	"encoding/json"
	"errors"
	"unicode/utf8"

	"github.com/eventbus/eventbus/contrib/gateway/internal/schema"
)

// acceptSchema checks the schema that a request gives for a stream.
func (c *catalog) acceptSchema(ctx context.Context, name, source string) error {
	job := c.schemas.Begin(ctx)
	err := job.Accept(source)
	job.End()
	var refusal *schema.Refusal
	if !errors.As(err, &refusal) {
		return schemaProblem(err)
	}
	// A client may repeat the request that made a stream, whose schema may be older than a limit.
	if s, err := c.open(ctx, name); err == nil && s.schema == source {
		return nil
	}
	return invalid.because("the schema is not a usable JSON Schema: %v", refusal)
}

// validate checks messages against a stream's schema. Blame reports the first that is refused.
func (c *catalog) validate(ctx context.Context, s *openStream, ms []message, blame func(err error, i int) error) error {
	s, err := c.withPresentSchema(ctx, s)
	if err != nil || s.schema == "" {
		return err
	}
	job := c.schemas.Begin(ctx)
	defer job.End()
	compiled, err := job.Load(s.schema)
	if errors.As(err, new(*schema.Refusal)) {
		return internal.because("the stream's stored schema does not compile: %v", err)
	}
	if err != nil {
		return schemaProblem(err)
	}
	for i, m := range ms {
		if !json.Valid(m.Value) || !utf8.Valid(m.Value) {
			return blame(invalidEvent.because("value_base64 does not hold JSON, which the stream's schema requires"), i)
		}
		if err := job.Validate(compiled, m.Value); err != nil {
			return blame(schemaProblem(err), i)
		}
	}
	return nil
}

func schemaProblem(err error) error {
	var refusal *schema.Refusal
	switch {
	case errors.As(err, &refusal):
		p := invalidEvent.because("%s", refusal.Detail)
		p.Field = refusal.Field
		return p
	case errors.Is(err, schema.ErrBusy):
		return overloaded.because("%v", err)
	}
	return err
}
