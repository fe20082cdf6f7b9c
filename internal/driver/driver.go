// Package driver is the boundary between package stream and a store.
//
// A store keeps named streams. Each is a fixed number of bounded logs and one
// table of small values with compare-and-swap. Routing, groups, retries, dead
// letters and the decision of what may be trimmed all live above it.
//
// # Concurrency
//
// Every method is safe for concurrent use, except those of a [Reader]. Several
// processes may share a store, so nothing may be answered from a cache that
// another process could have made stale, unless the method allows it.
//
// # Errors
//
// A driver rides out transient faults, such as an election or a reconnect, for
// as long as the context lasts, and then returns an error that wraps the
// context's. The errors of this package, wrapped or not, are terminal.
// Any other error leaves the outcome of a write unknown: it may have happened,
// or may yet happen.
//
// Any method of a [Stream], its logs, readers and table returns [ErrNotFound]
// once that stream has been deleted, even if another now has its name, and
// [ErrClosed] after [Driver.Close]. Both also end calls that are waiting.
package driver

import (
	"context"
	"errors"
	"math"
	"time"
)

// The terminal errors. Package stream exports all but ErrConflict as its own.
var (
	ErrClosed   = errors.New("closed")
	ErrNotFound = errors.New("not found")
	ErrFull     = errors.New("full")
	ErrTooLarge = errors.New("too large")
	ErrConflict = errors.New("revision conflict")
)

// Limits that package stream enforces before it calls a driver. Sizes are in
// bytes. Within them, text is arbitrary bytes and must come back unchanged.
const (
	MaxPartitions = 1024
	MaxName       = 255      // of a stream or a group; never empty
	MaxKey        = 1024     // of an entry's key, and of its ID
	MaxHeaders    = 64       // in one entry, or in one stream's metadata
	MaxHeaderSize = 16 << 10 // the names and values of one entry together
	MaxMetadata   = 64 << 10 // the names and values of one stream together

	// Overhead is room for everything in an entry but its Data, even if
	// escaping triples it.
	Overhead = 64 << 10
)

// Traits are what package stream must know about a store.
type Traits struct {
	// Local means that the store is this process's memory: it keeps the
	// Value of an entry or an item as it is, and a call costs no round trip.
	// Other stores are never given a Value.
	Local bool
	// Exclusive means that no other engine can use the store while this one
	// is open, so the members that an earlier one left behind are dead.
	Exclusive bool
	// MaxData is the largest Entry.Data. The table must take values of
	// MaxData+Overhead bytes.
	MaxData int
	// MaxEvents is the default of Settings.MaxEvents.
	MaxEvents int
}

// A Driver is a store of streams.
type Driver interface {
	// Traits always returns the same value.
	Traits() Traits

	// Create makes the stream unless it exists, and opens it either way. Of
	// racing creators one wins, and all get the winner's stream. The driver
	// may keep s.Metadata.
	Create(ctx context.Context, name string, s Settings) (Stream, error)

	// Open returns ErrNotFound if there is no such stream. It is called for
	// every look at a stream's statistics and a Stream is never closed, so
	// opening one again must not hold more resources.
	Open(ctx context.Context, name string) (Stream, error)

	// List returns the names of the streams, in any order, in a slice that
	// the caller owns.
	List(ctx context.Context) ([]string, error)

	// Delete removes a stream with its logs and table, or returns ErrNotFound.
	Delete(ctx context.Context, name string) error

	// Close is called once. It returns when the driver's goroutines have ended.
	Close() error
}

// Overflow is what a log does when it is full.
type Overflow uint8

// A driver treats Reject and Block alike: it refuses the entry with ErrFull.
const (
	Reject Overflow = iota + 1
	Block
	DropOldest
)

// Settings are stored with a stream. Defaults have been applied.
type Settings struct {
	Partitions   int
	MaxEvents    int           // the entries that one log holds
	MaxAge       time.Duration // the driver removes entries stored longer ago; 0 is never
	DedupeWindow time.Duration // positive; may exceed MaxAge
	OnFull       Overflow
	Created      time.Time
	Metadata     map[string]string
}

// A Stream is one stream, from its creation to its deletion.
type Stream interface {
	// Settings returns what is stored now. The caller does not change Metadata.
	Settings(ctx context.Context) (Settings, error)

	// Configure stores what change makes of the settings, and applies it to
	// every log. No concurrent change is lost, so change may be called again,
	// also on its own result. It keeps Partitions and Created, replaces Metadata
	// rather than writing to it, and does not call the driver.
	//
	// If a log holds more than MaxEvents, DropOldest drops its oldest entries.
	// Otherwise Configure changes nothing and returns ErrFull, and an append
	// that races with it never costs an entry.
	Configure(ctx context.Context, change func(Settings) (Settings, error)) error

	// Log returns a partition, from 0 to Partitions-1, without a round trip.
	Log(partition int) Log

	// Table returns the stream's table, without a round trip.
	Table() Table
}

// An Entry is one event in a log.
type Entry struct {
	Key     string
	ID      string            // empty if the caller gave none, whatever the driver uses for its own retries
	Time    time.Time         // if zero when appended, it reads back as the time it was stored
	Headers map[string]string // nil if there are none
	Data    []byte            // the encoded payload; may be empty
	Value   any               // a pointer to the payload itself, in a Local store

	Offset    uint64 // set by Append and by Reader.Next
	Duplicate bool   // set by Append
}

// Bounds say that a log holds offsets from First up to, but not including,
// Next. They are equal when it is empty, and neither ever falls.
type Bounds struct{ First, Next uint64 }

// NoEnd makes a Reader follow its log for ever.
const NoEnd = math.MaxUint64

// A Log is one partition. Its offsets start at 0 and are given out consecutively.
type Log interface {
	// Append stores entries in order, as firmly as the store can, and sets
	// their Offset. It returns how many of the first entries are confirmed,
	// which is all of them unless there is an error. Others' appends may come
	// between them. There may be any number; the driver splits them as it
	// must, and may merge concurrent calls. It never stores an entry twice
	// by retrying, nor one that follows an entry it did not store.
	//
	// An entry whose ID was stored within the dedupe window (earlier in the
	// same call, too) and is still held is not stored again, even in a full
	// log: it gets Duplicate and the first copy's Offset. Once the first copy
	// is gone, either outcome is allowed.
	//
	// ErrFull means that entries[n] found the log at MaxEvents, or at its own
	// limit on bytes, and that nothing from there on was stored. A full disk is
	// another error. Under DropOldest the oldest entry makes way instead.
	//
	// The caller owns the slice, which the driver must not touch after it
	// returns. The driver may keep each Headers, Data and Value.
	Append(ctx context.Context, entries []Entry) (n int, err error)

	// Bounds reflects every append and trim that has returned.
	Bounds(ctx context.Context) (Bounds, error)

	// OffsetAt returns the offset of the first held entry that was stored at
	// or after t by the store's clock, or Next if there is none.
	OffsetAt(ctx context.Context, t time.Time) (uint64, error)

	// StoredAt returns when the first held entry at or after the offset was
	// stored, by the store's clock, or the zero time if there is none.
	StoredAt(ctx context.Context, offset uint64) (time.Time, error)

	// Trim removes the entries below an offset, which is at most Next.
	// Trimming what is already gone does nothing.
	Trim(ctx context.Context, before uint64) error

	// Reader reads the offsets from from up to, but not including, until,
	// which is NoEnd or at most Next. From may be below First or above Next.
	// It makes no round trip: errors come from Reader.Next.
	Reader(from, until uint64) Reader
}

// A Reader is a place in a log, used by one goroutine at a time.
type Reader interface {
	// Next waits, on a signal, for at least one entry, and returns those that
	// are ready, in offset order. A group commits once for each call, so
	// batches should grow with load; read-ahead must be bounded. Offsets that
	// were trimmed, expired or lost by the store are skipped, and no others.
	// It returns io.EOF when no entry below until is left.
	//
	// The context bounds this call only. After any error, Next may be called
	// again and carries on from the same place.
	//
	// The reader owns the slice, which is valid until the next call. The
	// caller may keep each Headers, Data and Value. In a Local store they are
	// shared and nobody changes them; in any other they are the caller's.
	Next(ctx context.Context) ([]Entry, error)

	// Close releases the reader. It does not wait long for a store that is away.
	Close()
}

// An Item is a value in a table.
type Item struct {
	// Revision is 0 if the key is absent. Otherwise it is a number that no
	// other write to the key has had, even before a deletion.
	Revision uint64
	Data     []byte // not empty
	Value    any    // kept beside Data in a Local store
}

// A Table maps keys to items. Its operations are linearizable: a read sees
// every write that has returned, in any process.
//
// A key is at most 512 bytes: tokens of A-Z, a-z, 0-9, '-' and '_', joined by
// dots. Case matters. Only a key's latest item need be kept, and deleted keys
// should not pile up.
//
// A driver that repeats a write whose reply was lost may report ErrConflict
// although the write happened. Callers read the key again to find out.
type Table interface {
	// Get returns the key's item, or the zero Item. The caller owns Data.
	Get(ctx context.Context, key string) (Item, error)

	// Swap stores item if the key is at item.Revision (0: absent), and
	// returns the new revision, or else ErrConflict. The caller owns Data,
	// and may reuse it once Swap returns. This is the only table operation
	// in a commit.
	Swap(ctx context.Context, key string, item Item) (uint64, error)

	// Delete removes the key if it is at the revision, which is not 0, or
	// else returns ErrConflict.
	Delete(ctx context.Context, key string, revision uint64) error

	// Wait waits, on a signal, until the key is no longer at the revision. It
	// may return nil early, though not so often that a loop on it spins.
	// Every member of a group keeps one Wait open, and a hand-over of
	// partitions takes as long as it takes to return.
	Wait(ctx context.Context, key string, revision uint64) error

	// Keys returns the keys that start with prefix, which ends in a dot, in
	// any order, in a slice that the caller owns. It may include keys that
	// have been deleted. It serves statistics and the deletion of a group.
	Keys(ctx context.Context, prefix string) ([]string, error)
}
