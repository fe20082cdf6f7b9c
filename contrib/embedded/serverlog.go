package embedded

import (
	"fmt"
	"strings"
	"sync"
)

// A serverLog is the server's logger. That is the only place where the server
// says why it did not start, or why it has stopped answering writes.
type serverLog struct {
	mu         sync.Mutex
	failure    error    // the first
	complaints []string // the first few
}

const maxComplaints = 100

func (*serverLog) Tracef(string, ...any)  {}
func (*serverLog) Debugf(string, ...any)  {}
func (*serverLog) Noticef(string, ...any) {}

func (l *serverLog) Warnf(format string, v ...any) { l.Errorf(format, v...) }

func (l *serverLog) Errorf(format string, v ...any) {
	line := strings.TrimSpace(fmt.Sprintf(format, v...))
	lower := strings.ToLower(line)
	for _, sign := range []string{"critical write error", "will be disabled", "disabling jetstream"} {
		if strings.Contains(lower, sign) {
			l.fail(fmt.Errorf("embedded: the disk refused a write; make room or repair it, and open the directory again: %s", line))
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.complaints) < maxComplaints {
		l.complaints = append(l.complaints, line)
	}
}

func (l *serverLog) Fatalf(format string, v ...any) {
	l.fail(fmt.Errorf("the server failed: %s", fmt.Sprintf(format, v...)))
}

func (l *serverLog) fail(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.failure == nil {
		l.failure = err
	}
}

// fault returns what has put the server beyond recovery, if anything has.
func (l *serverLog) fault() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.failure
}

// about returns the server's first complaint about a subject, in brackets, or nothing.
func (l *serverLog) about(subject string) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, line := range l.complaints {
		if strings.Contains(line, subject) {
			return " (" + line + ")"
		}
	}
	return ""
}
