package natsengine

import (
	"fmt"
	"regexp"

	"github.com/eventbus/eventbus/internal/natsconfig"
	"github.com/eventbus/eventbus/stream"
)

// An Option configures [New] or [Copy]. A nil Option is ignored.
type Option func(*natsconfig.Config)

// WithReplicas sets how many nodes, from 1 to 5, hold each stream that the
// engine creates. The default is 3 if JetStream runs on a cluster and otherwise
// 1, also through a leaf node. A cluster of two has no default, since it cannot
// survive the loss of a node. Streams that exist keep their number.
func WithReplicas(n int) Option {
	return func(c *natsconfig.Config) { c.Replicas = n }
}

// WithPrefix sets what the engine's JetStream streams and subjects begin with:
// up to 32 of a-z, 0-9 and '-'. The default is "eventbus". Engines share their
// streams if they have the same prefix, and otherwise do not see each other.
func WithPrefix(prefix string) Option {
	return func(c *natsconfig.Config) { c.Prefix = prefix }
}

// WithMaxBytes limits each JetStream stream that the engine creates to n bytes,
// at least 2 MiB, as an account with max_bytes_required demands. The server
// reserves n for each partition, for each stream's groups and dead letters, and
// for the catalog. The default, 0, sets no limit. Streams that exist keep theirs.
//
// A partition at the limit is full, as at its MaxEvents. Once a stream's groups
// and dead letters reach it, their writes fail until letters are discarded.
func WithMaxBytes(n int64) Option {
	return func(c *natsconfig.Config) { c.MaxBytes = n }
}

// WithDomain keeps streams in the named JetStream domain, such as that of the
// hub behind a leaf node. The default is the connected server's own. Subjects
// cross between linked domains, so give each domain its own [WithPrefix].
func WithDomain(name string) Option {
	return func(c *natsconfig.Config) { c.Domain = name }
}

// WithEngineOptions passes on the options that every engine takes, such as
// [stream.WithLogger].
func WithEngineOptions(opts ...stream.Option) Option {
	return func(c *natsconfig.Config) { c.Engine = append(c.Engine, opts...) }
}

var (
	validPrefix = regexp.MustCompile(`^[a-z0-9-]{1,32}$`)
	validDomain = regexp.MustCompile(`^[^.*>\pZ\pC]{0,255}$`) // one token of a subject
)

func configure(opts []Option) (natsconfig.Config, error) {
	config := natsconfig.Config{Prefix: "eventbus"}
	for _, opt := range opts {
		if opt != nil {
			opt(&config)
		}
	}
	switch {
	case !validPrefix.MatchString(config.Prefix):
		return config, fmt.Errorf("natsengine: %w: prefix %q is not 1 to 32 of a-z, 0-9 and '-'", stream.ErrInvalid, config.Prefix)
	case config.Replicas < 0 || config.Replicas > 5:
		return config, fmt.Errorf("natsengine: %w: %d replicas; JetStream keeps 1 to 5", stream.ErrInvalid, config.Replicas)
	case config.MaxBytes != 0 && config.MaxBytes < 2*maxMessage:
		return config, fmt.Errorf("natsengine: %w: a limit of %d bytes; the largest event needs 2 MiB", stream.ErrInvalid, config.MaxBytes)
	case !validDomain.MatchString(config.Domain):
		return config, fmt.Errorf("natsengine: %w: domain %q is not a name of up to 255 characters without spaces, '.', '*' or '>'", stream.ErrInvalid, config.Domain)
	}
	return config, nil
}
