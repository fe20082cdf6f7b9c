// Package docs holds the tests that keep the README and the manual true to the code.
package docs
