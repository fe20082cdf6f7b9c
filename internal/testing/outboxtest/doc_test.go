// These are the tests of contrib/outbox. They have a module of their own because they import its sibling
// modules, and go mod tidy would make every user of the outbox resolve those.
package outbox_test
