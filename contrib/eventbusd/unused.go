package main

import (
	"net"
	"net/http"
	"sync"
)

// closeUnusedAtShutdown spares a server's Shutdown its wait of five seconds for
// connections that have brought no request, which browsers and pools open ahead.
func closeUnusedAtShutdown(server *http.Server) {
	var unused sync.Map // of net.Conn
	server.ConnState = func(conn net.Conn, state http.ConnState) {
		if state == http.StateNew {
			unused.Store(conn, nil)
		} else {
			unused.Delete(conn)
		}
	}
	server.RegisterOnShutdown(func() {
		for conn := range unused.Range {
			_ = conn.(net.Conn).Close()
		}
	})
}
