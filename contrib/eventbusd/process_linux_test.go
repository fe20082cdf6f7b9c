package main_test

import (
	"fmt"
	"os"
	"strings"
	"syscall"
)

// diesWithParent keeps a server from outliving a test that crashed.
func diesWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }

// peakMemory returns the most bytes that the child has had resident, if the system tells.
func (p *process) peakMemory() (bytes int64, known bool) {
	status := must(os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid)))(p.t)
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	_, err := fmt.Sscan(peak, &bytes)
	return bytes << 10, err == nil
}
