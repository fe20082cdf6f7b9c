package stream

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/eventbus/eventbus/internal/driver"
)

// The keys of a stream's table. They and their values are a stored format,
// described in docs/storage-format.md.

const rosterPrefix = "group."

func rosterKey(group string) string {
	return rosterPrefix + base64.RawURLEncoding.EncodeToString([]byte(group))
}

func floorKey(partition int) string { return "floor." + strconv.Itoa(partition) }

// A groupID names one life of a group, so that a group that is deleted and
// made again inherits nothing.
type groupID string

func (id groupID) prefix() string               { return "state." + string(id) + "." }
func (id groupID) cursorKey(p int) string       { return id.prefix() + "cursor." + strconv.Itoa(p) }
func (id groupID) leaseKey(lease string) string { return id.prefix() + "lease." + lease }
func (id groupID) lettersKey() string           { return id.prefix() + "letters" }
func (id groupID) requeuedKey(p int) string     { return id.prefix() + "requeued." + strconv.Itoa(p) }
func (id groupID) letterKey(p Position) string {
	return fmt.Sprintf("%sletter.%d.%d", id.prefix(), p.Partition, p.Offset)
}

// newToken returns 80 random bits in a form that suits a key.
func newToken() string { return strings.ToLower(rand.Text()[:16]) }

// load returns the value at key with its revision, which is 0 if it is absent.
func load[V any](ctx context.Context, t driver.Table, key string) (v V, revision uint64, err error) {
	item, err := t.Get(ctx, key)
	if err == nil && item.Revision != 0 {
		err = parse(key, item.Data, &v)
	}
	return v, item.Revision, err
}

func parse[V any](key string, data []byte, v *V) error {
	if err := json.Unmarshal(data, v); err != nil {
		return invalid("the stored state at %s is damaged: %w", key, err)
	}
	return nil
}

// rewrite swaps the item at key for what change makes of it, unless that has
// the same Data, and returns the revision that holds it. Change is called again
// after a conflict, possibly on its own earlier result: it must be idempotent.
func rewrite(ctx context.Context, t driver.Table, key string, change func(driver.Item) (driver.Item, error)) (uint64, error) {
	for ctx.Err() == nil {
		old, err := t.Get(ctx, key)
		if err != nil {
			return 0, err
		}
		item, err := change(old)
		if err != nil || bytes.Equal(item.Data, old.Data) {
			return old.Revision, err
		}
		item.Revision = old.Revision
		if revision, err := t.Swap(ctx, key, item); !errors.Is(err, driver.ErrConflict) {
			return revision, err
		}
	}
	return 0, ctx.Err()
}

// errUnchanged tells update to write nothing, not even a key that is absent.
var errUnchanged = errors.New("unchanged")

// update is rewrite for a value in JSON.
func update[V any](ctx context.Context, t driver.Table, key string, change func(v *V, exists bool) error) (v V, revision uint64, err error) {
	revision, err = rewrite(ctx, t, key, func(item driver.Item) (_ driver.Item, err error) {
		v = *new(V)
		if item.Revision != 0 {
			err = parse(key, item.Data, &v)
		}
		if err == nil {
			err = change(&v, item.Revision != 0)
		}
		if errors.Is(err, errUnchanged) {
			return item, nil
		}
		if err == nil {
			item.Data, err = json.Marshal(v)
		}
		return item, err
	})
	return v, revision, err
}

// overwrite stores item at key, whatever is there. The key gets a new revision even if its data stays the same.
func overwrite(ctx context.Context, t driver.Table, key string, item driver.Item) error {
	for ctx.Err() == nil {
		if _, err := t.Swap(ctx, key, item); !errors.Is(err, driver.ErrConflict) {
			return err
		}
		old, err := t.Get(ctx, key)
		if err != nil {
			return err
		}
		if item.Revision != 0 && bytes.Equal(old.Data, item.Data) {
			return nil // The swap was stored, and its reply lost, as on a slow link every one may be.
		}
		item.Revision = old.Revision
	}
	return ctx.Err()
}

// erase deletes key, whatever its revision.
func erase(ctx context.Context, t driver.Table, key string) error {
	for ctx.Err() == nil {
		item, err := t.Get(ctx, key)
		if err != nil || item.Revision == 0 {
			return err
		}
		if err := t.Delete(ctx, key, item.Revision); !errors.Is(err, driver.ErrConflict) {
			return err
		}
	}
	return ctx.Err()
}

// awaitKey waits until key has left the revision, patience has run out, or ctx has ended. Only a fault is an error.
func awaitKey(ctx context.Context, t driver.Table, key string, revision uint64, patience time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := t.Wait(ctx, key, revision); ctx.Err() == nil {
		return err
	}
	return nil
}

func ignoreConflict(err error) error {
	if errors.Is(err, driver.ErrConflict) {
		return nil
	}
	return err
}

// A text is a user's string. It is stored percent-encoded, since JSON alone
// would replace bytes that are not UTF-8.
type text string

func (t text) MarshalText() ([]byte, error) { return []byte(url.QueryEscape(string(t))), nil }

func (t *text) UnmarshalText(data []byte) error {
	s, err := url.QueryUnescape(string(data))
	*t = text(s)
	return err
}

// A textMap is a user's map, stored as a URL query.
type textMap map[string]string

func (m textMap) MarshalText() ([]byte, error) {
	query := url.Values{}
	for name, value := range m {
		query.Set(name, value)
	}
	return []byte(query.Encode()), nil
}

func (m *textMap) UnmarshalText(data []byte) error {
	query, err := url.ParseQuery(string(data))
	*m = make(textMap, len(query))
	for name := range query {
		(*m)[name] = query.Get(name)
	}
	return err
}
