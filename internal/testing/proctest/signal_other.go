//go:build !unix

package proctest

// Freeze skips the test: this system has no signal that stops a process.
func (p *Process) Freeze() { p.t.Skip("needs SIGSTOP") }

// Thaw skips the test, like [Process.Freeze].
func (p *Process) Thaw() { p.t.Skip("needs SIGCONT") }

// Interrupt kills the child: this system cannot ask one to stop.
func (p *Process) Interrupt() { p.Kill() }
