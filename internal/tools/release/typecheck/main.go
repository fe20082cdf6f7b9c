// Typecheck checks that modules, with their tests and all that they import, are valid Go on another
// operating system. It takes a fraction of the time of a build for that system.
//
//	go run ./typecheck GOOS MODULE_DIR...
package main

import (
	"fmt"
	"os"
	"runtime/debug"

	"golang.org/x/tools/go/packages"
)

func main() {
	if len(os.Args) < 3 {
		fmt.Fprintln(os.Stderr, "usage: typecheck GOOS MODULE_DIR [MODULE_DIR ...]")
		os.Exit(2)
	}
	debug.SetGCPercent(400) // nearly all that it allocates stays live until the module is done
	for _, dir := range os.Args[2:] {
		if err := check(os.Args[1], dir); err != nil {
			fmt.Fprintf(os.Stderr, "typecheck: %s on %s: %v\n", dir, os.Args[1], err)
			os.Exit(1)
		}
	}
}

func check(goos, dir string) error {
	loaded, err := packages.Load(&packages.Config{
		// Asking for the syntax of every dependency keeps the go command from compiling any.
		Mode:  packages.LoadAllSyntax &^ packages.NeedTypesInfo,
		Dir:   dir,
		Env:   append(os.Environ(), "GOOS="+goos, "CGO_ENABLED=0"),
		Tests: true,
	}, "./...")
	if err != nil {
		return err
	}
	if n := packages.PrintErrors(loaded); n > 0 {
		return fmt.Errorf("%d errors", n)
	}
	return nil
}
