package stream

import "context"

// Settings returns what is stored with the named stream now. Unlike [Engine.Stats],
// it costs the same however many partitions and groups there are.
func (e *Engine) Settings(ctx context.Context, name string) (_ Settings, err error) {
	if e.unmade() {
		return Settings{}, errNoEngine
	}
	defer annotate(&err, name, "read settings")
	if err := checkName(ctx, name); err != nil {
		return Settings{}, err
	}
	stored, err := e.driver.Open(ctx, name)
	if err != nil {
		return Settings{}, err
	}
	settings, err := stored.Settings(ctx)
	return publicSettings(settings), err
}

// SetMetadata sets one entry of the group's metadata, or deletes it if the value
// is empty. It shows in [GroupStats], and in handles that are opened later.
func (g *Group[T]) SetMetadata(ctx context.Context, key, value string) (err error) {
	if g.unmade() {
		return errNoGroup
	}
	defer g.annotate(&err, "set metadata")
	if err := checkContext(ctx); err != nil {
		return err
	}
	_, _, err = g.change(ctx, func(r *roster) (err error) {
		r.Policy.Metadata, err = withMetadata(r.Policy.Metadata, key, value)
		return err
	})
	return err
}
