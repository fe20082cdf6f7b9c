package embedded

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/eventbus/eventbus/stream"
)

const (
	lockFile   = "eventbus.lock"
	streamsDir = server.JetStreamStoreDir + "/" + server.DEFAULT_GLOBAL_ACCOUNT + "/streams"
)

// A host is a server in this process, with the lock on its directory and the only connection to it.
type host struct {
	dir    string
	lock   *flock.Flock
	log    serverLog
	server *server.Server
	conn   *nats.Conn
}

func startHost(dir string, c config) (*host, error) {
	if dir == "" { // The server would fall back on a temporary directory that it shares with others.
		return nil, fmt.Errorf("%w: the directory has no name", stream.ErrInvalid)
	}
	dir, err := filepath.Abs(dir) // The process may change its working directory.
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	h := &host{dir: dir, lock: flock.New(filepath.Join(dir, lockFile))}
	if locked, err := h.lock.TryLock(); err != nil {
		return nil, err
	} else if !locked {
		return nil, ErrLocked
	}
	if err := h.start(dir, c); err != nil {
		return nil, errors.Join(err, h.close())
	}
	return h, nil
}

func (h *host) start(dir string, c config) (err error) {
	if err := os.RemoveAll(filepath.Join(dir, scratchDir)); err != nil {
		return err
	}
	if err := repairChecksums(filepath.Join(dir, streamsDir)); err != nil {
		return err
	}
	h.server, err = server.NewServer(&server.Options{
		ServerName: "embedded",
		DontListen: true,
		NoSigs:     true,
		JetStream:  true,
		StoreDir:   dir,
		SyncAlways: !c.noSync,
		// The one client is this process. Cutting it off as slow would lose the replies to all its callers.
		MaxPending:    1 << 30,
		WriteDeadline: time.Hour,
	})
	if err != nil {
		return err
	}
	h.server.SetLogger(&h.log, false, false)
	h.server.Start() // It returns once the store has been loaded, or has failed to.
	if err := h.log.fault(); err != nil {
		return err
	}
	if err := h.checkLoaded(filepath.Join(dir, streamsDir)); err != nil {
		return err
	}
	const patience = time.Minute
	if !h.server.ReadyForConnections(patience) {
		return fmt.Errorf("the server was not ready within %v", patience)
	}
	h.conn, err = nats.Connect("", nats.InProcessServer(h.server), nats.Timeout(patience),
		nats.MaxReconnects(-1), nats.ReconnectWait(10*time.Millisecond), nats.NoCallbacksAfterClientClose(),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})) // The default writes to standard error.
	return err
}

// checkLoaded fails if the server passed over a JetStream stream with messages
// in it, which the server only warns of. One without is a creation cut short.
func (h *host) checkLoaded(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	report, err := h.server.Jsz(&server.JSzOptions{Accounts: true, Streams: true})
	if err != nil {
		return err
	}
	loaded := map[string]bool{}
	for _, account := range report.AccountDetails {
		for _, s := range account.Streams {
			loaded[s.Name] = true
		}
	}
	for _, entry := range entries {
		name := entry.Name()
		const beingDeleted = '.'
		if path := filepath.Join(dir, name); !loaded[name] && name[0] != beingDeleted && entry.IsDir() && mayHoldMessages(path) {
			return fmt.Errorf("the server could not load %s%s; restore it from a backup, or move it away and delete its stream",
				path, h.log.about(name))
		}
	}
	return nil
}

func mayHoldMessages(streamDir string) bool {
	files, err := os.ReadDir(filepath.Join(streamDir, "msgs"))
	for _, file := range files {
		if info, err := file.Info(); filepath.Ext(file.Name()) == ".blk" && (err != nil || info.Size() > 0) {
			return true
		}
	}
	return err != nil && !errors.Is(err, os.ErrNotExist)
}

func (h *host) close() error {
	if h.conn != nil {
		h.conn.Close()
	}
	if h.server != nil {
		h.server.Shutdown()
		h.server.WaitForShutdown()
	}
	return h.lock.Close()
}
