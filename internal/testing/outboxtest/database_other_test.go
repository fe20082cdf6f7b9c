//go:build !unix

package outbox_test

import (
	"fmt"
	"syscall"
)

type account struct{}

func serverAccount() (account, error) {
	return account{}, fmt.Errorf("%w where the tests can start it: they need a Unix shell", errNoPostgres)
}

func (account) own(string) error                 { return nil }
func (account) attributes() *syscall.SysProcAttr { return nil }
