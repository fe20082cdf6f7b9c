package eventbus

import "github.com/eventbus/eventbus/internal/keyed"

// A choice is what the routes that are asked about one event share, whatever their types.
type choice struct {
	key     keyed.Key // of the route that is being asked
	boxes   []keyed.Key
	used    int          // of the boxes
	visited map[any]bool // the merges that the event has passed, and the merged subscriptions that have decided
}

func (c *choice) takeKey() (key keyed.Key) {
	key, c.key = c.key, nil
	return key
}

func (c *choice) firstVisit(place any) bool {
	if c.visited == nil {
		c.visited = map[any]bool{}
	}
	first := !c.visited[place]
	c.visited[place] = true
	return first
}

func (c *choice) reset() {
	for _, box := range c.boxes[:c.used] {
		box.Clear()
	}
	if c.key, c.used = nil, 0; len(c.visited) > 0 {
		clear(c.visited)
	}
}

// boxKey puts k in a box that lasts until c is reset.
func boxKey[K comparable](c *choice, k K) keyed.Key {
	if c.used == len(c.boxes) {
		c.boxes = append(c.boxes, nil)
	}
	box, ok := c.boxes[c.used].(*keyed.Box[K])
	if !ok {
		box = new(keyed.Box[K])
		c.boxes[c.used] = box
	}
	c.used++
	box.Key = k
	return box
}
