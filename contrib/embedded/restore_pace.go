package embedded

import (
	"bytes"
	"io"
	"time"

	"github.com/klauspost/compress/s2"
	"golang.org/x/time/rate"
)

const (
	// restoreRate bounds the memory of a restore, in bytes of events a second. The server keeps all
	// that it has written in the last ten seconds on the heap, and has no option against that.
	restoreRate = 24 << 20
	restoreStep = 1 << 20
)

// A pacedSnapshot passes a snapshot on as it is, at restoreRate. It counts what the bytes
// decompress to, since that is what the server keeps.
type pacedSnapshot struct {
	events  *s2.Reader
	counted bytes.Buffer // what events has consumed, and Read has yet to return
	limiter *rate.Limiter
}

func pace(snapshot io.Reader) io.Reader {
	p := &pacedSnapshot{limiter: rate.NewLimiter(restoreRate, restoreStep)}
	p.events = s2.NewReader(io.TeeReader(snapshot, &p.counted))
	return p
}

func (p *pacedSnapshot) Read(b []byte) (int, error) {
	for p.counted.Len() == 0 {
		n, err := io.CopyN(io.Discard, p.events, restoreStep)
		time.Sleep(p.limiter.ReserveN(time.Now(), int(n)).Delay())
		if err != nil && p.counted.Len() == 0 {
			return 0, err
		}
	}
	return p.counted.Read(b)
}
