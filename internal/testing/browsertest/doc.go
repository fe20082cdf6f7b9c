// Package browsertest tests the inspector and the gateway in a real Chromium. It is a module of its
// own, and is not published, so that neither depends on a browser library.
//
// The tests skip unless chromium, chromium-browser or google-chrome is on the PATH.
package browsertest
