package stream

import (
	"cmp"
	"context"
	"math/rand/v2"
	"sync/atomic"
)

// ByKey returns the partition for a key. It agrees with Kafka's default
// partitioner, and will never change: stored streams depend on it.
// Partitions must be positive.
func ByKey(key string, partitions int) int {
	return int((murmur2(key) & 0x7fffffff) % uint32(partitions))
}

// RoundRobin returns a router that ignores keys and takes the partitions in
// turn, from 0. It gives up order by key, and a repeated ID is caught only if it
// lands on the same partition.
func RoundRobin() func(key string, partitions int) int {
	var turns atomic.Uint64
	return func(_ string, partitions int) int { return nextTurn(&turns, partitions) }
}

func nextTurn(turns *atomic.Uint64, partitions int) int {
	return int((turns.Add(1) - 1) % uint64(partitions))
}

// WithRouter returns a handle to the same stream that has router as its
// [Config.Router]. It is cheap enough to call for each append.
func (s *Stream[T]) WithRouter(router func(key string, partitions int) int) *Stream[T] {
	if s.unmade() {
		return s
	}
	routed := *s
	routed.config.Router = router
	return &routed
}

// A rotation places the messages that have neither key nor ID. An engine's handles to a stream share one.
type rotation struct {
	turns atomic.Uint64
	begun atomic.Bool
}

func (e *Engine) rotation(stream string) *rotation {
	r, _ := e.rotations.LoadOrStore(stream, new(rotation))
	return r.(*rotation)
}

// beginRotation precedes an engine's first append. It starts at partition 0 if that has never had an event, and
// otherwise at random, for the sake of programs that append once and end.
func (s *store) beginRotation(ctx context.Context) {
	b, err := s.partitions[0].Bounds(ctx)
	if err == nil && !s.rotation.begun.Swap(true) && b.Next > 0 { // the append itself reports a fault in the store
		s.rotation.turns.Add(rand.Uint64N(uint64(len(s.partitions))))
	}
}

func (s *Stream[T]) route(ctx context.Context, key, id string) (int, error) {
	n := len(s.partitions)
	if n > 1 && !s.rotation.begun.Load() {
		s.beginRotation(ctx)
	}
	if s.config.Router != nil {
		p := s.config.Router(key, n)
		if p < 0 || p >= n {
			return 0, invalid("the router chose partition %d of %d", p, n)
		}
		return p, nil
	}
	if by := cmp.Or(key, id); by != "" {
		return ByKey(by, n), nil
	}
	return nextTurn(&s.rotation.turns, n), nil
}

// murmur2 is the 32-bit MurmurHash2, with Kafka's seed.
func murmur2(s string) uint32 {
	const seed, m = 0x9747b28c, 0x5bd1e995
	h := seed ^ uint32(len(s))
	for ; len(s) >= 4; s = s[4:] {
		k := (uint32(s[0]) | uint32(s[1])<<8 | uint32(s[2])<<16 | uint32(s[3])<<24) * m
		h = h*m ^ (k^k>>24)*m
	}
	if len(s) > 0 {
		for i := range len(s) {
			h ^= uint32(s[i]) << (8 * i)
		}
		h *= m
	}
	h = (h ^ h>>13) * m
	return h ^ h>>15
}
