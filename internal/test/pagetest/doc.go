// Package pagetest holds the tests of the web page in a real browser.
package pagetest
