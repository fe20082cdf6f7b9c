//go:build unix

package proctest

import "syscall"

// Freeze stops the child where it is, with its connections open, until [Process.Thaw].
func (p *Process) Freeze() { must(p.t, p.cmd.Process.Signal(syscall.SIGSTOP)) }

// Thaw lets a frozen child continue.
func (p *Process) Thaw() { must(p.t, p.cmd.Process.Signal(syscall.SIGCONT)) }

// Interrupt asks the child to stop, and waits until it has.
func (p *Process) Interrupt() {
	must(p.t, p.cmd.Process.Signal(syscall.SIGINT))
	<-p.exited
}
