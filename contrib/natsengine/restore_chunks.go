package natsengine

import (
	"bytes"
	"io"
	"iter"

	"github.com/klauspost/compress/s2"
)

// restoreChunks cuts a log's snapshot into chunks, each valid until the next.
//
// A server must store a chunk's events within restoreIdle, and with one replica it may sync each of them. So for
// one replica the snapshot, whose blocks hold up to 20,000 events, is compressed anew in blocks of a few hundred.
func restoreChunks(snapshot io.Reader, replicas int) iter.Seq2[[]byte, error] {
	const chunkSize, syncedChunkSize = 128 << 10, 16 << 10
	if replicas > 1 {
		return readChunks(snapshot, chunkSize)
	}
	return func(yield func([]byte, error) bool) {
		var block bytes.Buffer
		compressor := s2.NewWriter(&block, s2.WriterConcurrency(1))
		for plain, err := range readChunks(s2.NewReader(snapshot), syncedChunkSize) {
			if block.Reset(); err == nil {
				err = compressor.EncodeBuffer(plain)
			}
			if !yield(block.Bytes(), err) {
				return
			}
		}
	}
}

func readChunks(r io.Reader, size int64) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		var chunk bytes.Buffer
		for {
			chunk.Reset()
			n, err := chunk.ReadFrom(io.LimitReader(r, size))
			if err == nil && n == 0 || !yield(chunk.Bytes(), err) || err != nil {
				return
			}
		}
	}
}
