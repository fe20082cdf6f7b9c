package embedded

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"github.com/klauspost/compress/s2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats-server/v2/server/archive"
)

// scratchDir holds the partition that is being restored. Open removes what a crash left there.
const scratchDir = "eventbus.restoring"

var errNoRoom = errors.New("the data has used all the disk space that it may; make room and reopen, or delete a stream")

// loadLog puts the files of a JetStream stream in place, where the server finds them when it creates that stream.
//
// The server's own restore would sync each event, and take ten minutes for a million. So a second server, which
// does not sync, unpacks the snapshot, and its files are synced once.
func (h *host) loadLog(encodedConfig []byte, snapshot io.Reader, create func() error) error {
	var config server.StreamConfig
	if err := json.Unmarshal(encodedConfig, &config); err != nil {
		return err
	}
	usage, err := h.server.Jsz(nil)
	if err != nil {
		return err
	}
	room := usage.Config.MaxStore - int64(usage.Store)
	if room <= 0 {
		return errNoRoom
	}
	scratch := filepath.Join(h.dir, scratchDir)
	defer os.RemoveAll(scratch)
	if err := unpack(scratch, room, &config, snapshot); err != nil {
		return err
	}
	unpacked := filepath.Join(scratch, streamsDir, config.Name)
	err = filepath.WalkDir(unpacked, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return syncPath(path, entry.IsDir())
	})
	if err != nil {
		return err
	}
	streams := filepath.Join(h.dir, streamsDir)
	placed := filepath.Join(streams, config.Name)
	if err := os.Rename(unpacked, placed); err != nil {
		return err
	}
	if err = syncPath(streams, true); err == nil {
		err = create()
	}
	if err != nil {
		return errors.Join(err, os.RemoveAll(placed))
	}
	return nil
}

// unpack restores a snapshot on a server of its own, and stops that server.
func unpack(dir string, room int64, config *server.StreamConfig, snapshot io.Reader) error {
	s, err := server.NewServer(&server.Options{DontListen: true, NoSigs: true, JetStream: true, StoreDir: dir, JetStreamMaxStore: room})
	if err != nil {
		return err
	}
	var log serverLog
	s.SetLogger(&log, false, false)
	if s.Start(); log.fault() == nil {
		err = restoreStream(s.GlobalAccount(), config, snapshot)
	}
	s.Shutdown()
	s.WaitForShutdown()
	if server.IsNatsErr(err, server.JSStorageResourcesExceededErr) {
		err = errNoRoom
	}
	return errors.Join(err, log.fault())
}

// restoreStream takes a snapshot in the format of nats-server 2.15, or in the earlier one.
func restoreStream(account *server.Account, config *server.StreamConfig, snapshot io.Reader) error {
	var consumed bytes.Buffer
	magic := make([]byte, len(archive.MagicBytes))
	_, err := io.ReadFull(s2.NewReader(io.TeeReader(snapshot, &consumed)), magic)
	switch whole := io.MultiReader(&consumed, snapshot); {
	case err != nil:
	case string(magic) == archive.MagicBytes:
		_, err = account.RestoreStreamV2(config, pace(whole))
	default:
		_, err = account.RestoreStream(config, whole)
	}
	return err
}

func syncPath(path string, isDir bool) error {
	mode := os.O_RDWR
	if isDir {
		if mode = os.O_RDONLY; runtime.GOOS == "windows" { // It cannot sync a directory.
			return nil
		}
	}
	file, err := os.OpenFile(path, mode, 0)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
