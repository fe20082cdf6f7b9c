package embedded

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/minio/highwayhash"
	"github.com/nats-io/nats-server/v2/server"
)

// repairChecksums finishes the updates of JetStream streams that a crash cut short.
//
// The server replaces a stream's configuration and then its checksum, each
// atomically, and will not load a stream whose two files disagree. After a crash
// between them the configuration is the new one, and intact. One that is not
// intact has been damaged, and is left for checkLoaded to report.
func repairChecksums(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil //nolint:nilerr // There is nothing to repair yet, or the server is about to say what is wrong.
	}
	for _, entry := range entries {
		if err := repairChecksum(filepath.Join(dir, entry.Name())); err != nil {
			return fmt.Errorf("repair after a crash: %w", err)
		}
	}
	return nil
}

func repairChecksum(streamDir string) error {
	name := filepath.Base(streamDir)
	config, err := os.ReadFile(filepath.Join(streamDir, server.JetStreamMetaFile))
	if err != nil {
		return nil //nolint:nilerr // It is for checkLoaded to judge.
	}
	key := sha256.Sum256([]byte(name))
	hash, err := highwayhash.New64(key[:])
	if err != nil {
		return err
	}
	hash.Write(config)
	want := hex.AppendEncode(nil, hash.Sum(nil))

	file := filepath.Join(streamDir, server.JetStreamMetaFileSum)
	got, err := os.ReadFile(file)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	if bytes.Equal(got, want) || !intact(name, config) {
		return nil
	}
	return os.WriteFile(file, want, 0o600) // If this is cut short too, the next Open does it again.
}

var ourDescription = regexp.MustCompile(`^eventbus (catalog|stream ".*", (groups|partition \d+))$`)

// intact reports whether config is one that the engine gives to a JetStream stream of that name.
func intact(name string, config []byte) bool {
	var c server.FileStreamInfo
	decoder := json.NewDecoder(bytes.NewReader(config))
	decoder.DisallowUnknownFields()
	if !json.Valid(config) || decoder.Decode(&c) != nil || c.Name != name || len(c.Subjects) != 1 {
		return false
	}
	prefix := strings.ReplaceAll(name, "_", ".")
	return (c.Subjects[0] == prefix+".>" || c.Subjects[0] == prefix+".closed") && // while its limit is being lowered
		ourDescription.MatchString(c.Description) && c.Metadata["eventbus.format"] != "" && c.Replicas == 1
}
