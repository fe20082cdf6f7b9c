package proctest

import (
	"io"
	"net"
	"sync"
	"testing"
)

// A proxy passes connections on loopback to one address, except while it is cut.
type proxy struct {
	listener net.Listener
	target   string
	running  sync.WaitGroup

	mu    sync.Mutex
	cut   bool
	conns []net.Conn
}

func startProxy(t testing.TB, target string) *proxy {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	p := &proxy{listener: listener, target: target}
	p.running.Go(p.serve)
	t.Cleanup(func() {
		_ = listener.Close()
		p.setCut(true)
		p.running.Wait()
	})
	return p
}

func (p *proxy) address() string { return p.listener.Addr().String() }

func (p *proxy) serve() {
	for {
		in, err := p.listener.Accept()
		if err != nil {
			return
		}
		if !p.forward(in) {
			_ = in.Close()
		}
	}
}

func (p *proxy) forward(in net.Conn) (ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.cut {
		return false
	}
	out, err := net.Dial("tcp", p.target)
	if err != nil {
		return false
	}
	p.conns = append(p.conns, in, out)
	p.running.Go(func() { pipe(in, out) })
	p.running.Go(func() { pipe(out, in) })
	return true
}

func pipe(to, from net.Conn) {
	_, _ = io.Copy(to, from)
	_ = to.Close()
}

// setCut closes the proxy's connections and refuses new ones, or lets them through again.
func (p *proxy) setCut(cut bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.cut = cut; cut {
		for _, conn := range p.conns {
			_ = conn.Close()
		}
		p.conns = nil
	}
}
