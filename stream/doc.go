// Package stream keeps events in typed, partitioned, bounded logs that named
// groups of workers read at their own pace.
//
// An [Engine] holds streams: [Memory] here, or a durable one from the modules
// contrib/embedded and contrib/natsengine. [Open] gives a [Stream] to append
// to and read from, and [Stream.Group] a [Group], whose members share the
// partitions and remember how far they have come.
//
// # Order
//
// Events with one key go to one partition. A group hands a partition to one
// member at a time, which handles it in offset order, through retries and
// changes of owner. There is no order between partitions.
//
// # Delivery
//
// A group gets each event at least once. After a clean stop or hand-over
// nothing repeats. After a crash or a stall, what was not committed is handled
// again, and the former owner's commits fail with [ErrNotOwner]. An event that
// keeps failing becomes a [DeadLetter], and its partition moves on. By default
// that takes about 1.5 s: to outlast an outage, use [Forever] or [RetryAfter].
//
// # Retention
//
// A full partition makes room by dropping events that every group has handled.
// If there are none, [Config.OnFull] decides. An unread event is removed only
// by [DropOldest] or [Config.MaxAge], and the next [Record] counts it in Lost.
//
// # Repair
//
// [Stats] say why a group lags. While its members run, any process can
// [Group.Pause] it, [Group.Move] it, [Group.Skip] an event, and [Group.Amend] and
// [Group.Requeue] its dead letters. No other group notices.
//
// # Shutdown
//
// [Group.Flush] waits for a group to catch up.
// [Group.Consume] ends with its context: it waits for running handlers,
// commits and leaves. [Engine.Close] does the same for every member.
//
// Everything here is safe for concurrent use. Only an Engine and a [Member]
// need to be closed.
package stream
