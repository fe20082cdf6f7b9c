package idle_test

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/eventbus/eventbus/internal/idle"
)

func TestATimerExpiresOnlyAfterAWholeTimeoutWithoutHolds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var expiries atomic.Int32
		timer := idle.NewTimer(time.Minute, func() { expiries.Add(1) })
		after := func(d time.Duration) int {
			time.Sleep(d)
			synctest.Wait()
			return int(expiries.Swap(0))
		}
		assert.Zero(t, after(time.Hour), "before the first hold")

		timer.Hold()
		timer.Release()
		assert.Zero(t, after(time.Minute-1))
		timer.Hold()
		timer.Hold()
		timer.Release()
		assert.Zero(t, after(time.Hour), "while one hold remains")

		timer.Release()
		assert.Zero(t, after(time.Minute-1))
		assert.Equal(t, 1, after(1))
		assert.Zero(t, after(time.Hour), "once for each idle spell")

		timer.Hold()
		timer.Release()
		assert.Equal(t, 1, after(time.Minute), "a later hold starts it again")

		timer.Hold()
		timer.Stop()
		timer.Release()
		assert.Zero(t, after(time.Hour), "once stopped")
	})
}
