// Package backupfile writes and reads the file of a backup: a tar file that
// begins with a signature and a manifest, and ends with a checksum. The entries
// between them are an engine's, and docs/durability.md describes them.
package backupfile

import (
	"fmt"
	"hash"

	"github.com/eventbus/eventbus"
)

const (
	format = 1

	signatureName = "eventbus-backup"
	manifestName  = "manifest.json"
	checksumName  = "sha256"

	// signatureLine is followed by the canary, which is changed by whatever takes the file for text.
	signatureLine = "format %d\n"
	canary        = "\r\n.\n\xff"

	tarBlock = 512
	// trailerSize is what the checksum does not cover: its own block, and the two that end a tar file.
	trailerSize = 3 * tarBlock

	maxManifest = 8 << 20
	// maxJSON is several times the largest entry that an engine encodes.
	maxJSON = 64 << 20
)

var signature = fmt.Sprintf(signatureLine, format) + canary

// A Manifest says where a backup was taken, and of what.
type Manifest struct {
	Prefix string `json:"prefix"`
	Server string `json:"server"` // its version
	// Streams are sorted, and include any that were deleted before their turn, and so have no entries.
	// In the file they are escaped, as JSON would replace invalid UTF-8.
	Streams []string `json:"streams"`
}

func checksumLine(h hash.Hash) string { return fmt.Sprintf("%x\n", h.Sum(nil)) }

// Invalid returns the error for a file that cannot be restored.
func Invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", eventbus.ErrInvalid, fmt.Sprintf(format, args...))
}
