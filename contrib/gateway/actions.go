package gateway

import "slices"

// An Action is a kind of access.
type Action string

// The ordinary actions that an [Authorizer] is asked about.
const (
	Publish   Action = "publish"   // to a topic
	Subscribe Action = "subscribe" // to a topic

	CreateStream Action = "create-stream"
	DeleteStream Action = "delete-stream"
	Describe     Action = "describe" // a stream or a group: settings, lag and errors, but no events
	Append       Action = "append"   // to a stream
	Follow       Action = "follow"   // a stream

	CreateGroup Action = "create-group"
	DeleteGroup Action = "delete-group"
	Consume     Action = "consume" // be a member of a group; read and discard its dead letters

	// List is asked before topics or streams are listed. The list then has the
	// topics that allow Publish or Subscribe, or the streams that allow Describe.
	List Action = "list"
	// SignIn is asked before the request's token is put in a cookie.
	SignIn Action = "sign-in"
	// Inspect is asked for a handler behind [Gateway.Guard].
	Inspect Action = "inspect"
)

// An operator's actions. An [Authorizer] allows them only on purpose.
const (
	ConfigureStream Action = "configure-stream" // change its settings, schema or metadata
	ConfigureGroup  Action = "configure-group"  // change its settings or filter

	Pause Action = "pause" // a group, or resume it
	Move  Action = "move"  // a group, back or forwards
	Skip  Action = "skip"  // make a dead letter of the event at which a group stands

	// ReadDeadLetters and Discard are asked when Consume is refused.
	ReadDeadLetters Action = "read-dead-letters"
	Discard         Action = "discard"
	Amend           Action = "amend"   // a dead letter's value
	Requeue         Action = "requeue" // dead letters

	// Backup and Restore are asked for each stream, and cover its groups. If the
	// request names no stream, List is asked first.
	Backup  Action = "backup"
	Restore Action = "restore"
)

// madeUpAction tells whether an authorizer refuses what it does not know.
const madeUpAction Action = "no-such-action"

var (
	streamActions   = []Action{CreateStream, DeleteStream, Describe, Append, Follow}
	groupActions    = []Action{CreateGroup, DeleteGroup, Consume}
	operatorActions = []Action{ConfigureStream, ConfigureGroup, Pause, Move, Skip, ReadDeadLetters, Discard, Amend, Requeue, Backup, Restore}
)

// Actions returns all the actions, for checking a list that a person has
// written. A later release may have more.
func Actions() []Action {
	return slices.Concat([]Action{Publish, Subscribe, List, SignIn, Inspect}, streamActions, groupActions, operatorActions)
}
