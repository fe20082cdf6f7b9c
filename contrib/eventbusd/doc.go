// Command eventbusd serves streams and topics over HTTP, as JSON and Server-Sent Events.
//
// With no flags it listens on 127.0.0.1:8080 and keeps its streams in the directory eventbus-data.
// With -nats it keeps them in a NATS cluster, where any number of instances can share them. It
// listens beyond loopback only if it has a token to ask for.
//
//	/v1/       the routes of package gateway, which /v1/openapi.yaml describes
//	/inspect   the page of package inspect
//	/metrics   the metrics of package otelbus, for Prometheus
//
// Run eventbusd -help for the flags. The page docs/gateway.md is a walk-through.
//
// The exit status is 0 after a clean drain, 2 for a refused command line or a mistake in a file of
// tokens or webhooks, and otherwise 1. A variable or a flag that is set but empty is an error. The
// log goes to standard error. A request's headers may take 10 s and 128 KiB, and an idle connection
// is closed after two minutes. Unless GOGC is set, garbage is collected once the heap has grown by
// 48 MiB, or by a quarter of what a collection must scan if that is more.
//
// # Files
//
// The files of -tokens and -webhooks are YAML, and map names to fields; {} has no entries. In place
// of secret, secret_file names a file that holds it, by a path that is absolute or starts at the
// YAML file's directory. SIGHUP rereads both, with their secret files. If one has a mistake, the
// log gives its line, and what was read from it before stays in force. The file of -token-file and
// the certificate are read only at the start.
//
// # Tokens
//
//	secret     what the client sends: one line of printable ASCII
//	actions    a list of the actions of package gateway, and of these roles:
//	             monitor   describe and inspect: no events, but the errors of handlers
//	             read      monitor, with follow, subscribe and read-dead-letters
//	             all       every action, backup and restore included
//	prefixes   what the names of its streams and topics begin with; left out, any name
//
// Every token may sign in and list. Lists have only the names that it has rights to. With prefixes,
// /metrics has only the series of those names, a backup must name its streams unless they are all
// covered, and /inspect, which shows every name, is refused. The token of -token-file keeps all rights.
//
// The log names the token of each request that is refused, and of each that does more than read,
// publish, append or consume. When the file is reread, every open request that would no longer be
// allowed is ended, be it an event stream, a poll or a backup. A member whose token is gone keeps
// its partitions until its session times out.
//
// # Webhooks
//
// A webhook's name is that of its group, which it creates once the stream exists. It does not join
// a group that it did not create, and its group refuses a filter. Instances with the same
// webhook share its partitions. A removed webhook's group stays, and takes up room, until it is deleted.
//
//	stream        the stream's name
//	url           the receiver; a user and a password in it are sent as basic authentication
//	secret        whsec_ and 24 or more bytes in base64; to rotate, two with a space between
//	from          where a new group starts: oldest (the default) or newest
//	timeout       for an answer: 15s
//	attempts      before a failing event becomes a dead letter: forever
//	backoff       the first pause between attempts, which doubles: 1s
//	max_backoff   the longest: 5m
//
// The last three are settings of the group. Those in the file are stored whenever the webhook
// starts, and the others can be changed like any group's.
//
// A request's body is the event's payload, as application/json if it is JSON. Of the event's headers,
// only traceparent and tracestate are sent. Delivery is at least once, in order within a partition,
// and through $HTTPS_PROXY or $HTTP_PROXY if that is set. An event has the same webhook-id on every
// attempt, also after a rewind or an amendment.
//
// A status from 400 to 499 makes a dead letter, whose cause quotes the start of the reply. The
// exceptions are those that say nothing against the event: 401, 403, 404, 405, 407, 408, 421, 425
// and 429 are retried, like a redirect or a 503, and 410 pauses the group until it is resumed.
// Retry-After is obeyed up to an hour, and uses no attempt. At most 64 KiB of a reply's body is read.
//
// At shutdown, requests under way get the group's session timeout to be answered.
package main
