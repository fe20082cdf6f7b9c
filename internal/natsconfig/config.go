// Package natsconfig holds what an option of contrib/natsengine sets. It lies
// here so that contrib/embedded, another module, can write an option that
// users cannot.
package natsconfig

import (
	"io"

	"github.com/eventbus/eventbus/internal/driver"
	"github.com/eventbus/eventbus/stream"
)

// Config configures an engine on JetStream.
type Config struct {
	Prefix   string
	Replicas int    // 0 follows the server: 3 in a cluster, otherwise 1
	MaxBytes int64  // of each JetStream stream; 0 for no limit
	Domain   string // empty for the JetStream of the connected server
	Engine   []stream.Option

	// Fault, if set, is asked when a request goes unanswered. A server whose
	// disk fails tells only its log, so it takes the server's host to know
	// that waiting is useless.
	Fault func() error

	// LoadLog, if set, restores a log in place of the server's own restore.
	LoadLog LogLoader

	// Wrap, if set, stands between the engine and its driver.
	Wrap func(driver.Driver) driver.Driver
}

// A LogLoader unpacks the snapshot of a JetStream stream, whose configuration is in JSON, into the server's
// directory. Then it calls create, which makes the server open it. If that fails, it removes the files.
type LogLoader func(config []byte, snapshot io.Reader, create func() error) error
