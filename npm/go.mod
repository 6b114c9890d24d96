// There is no Go code here. This file keeps the folder, and the Go files that some packages in
// node_modules carry, out of `./...` and out of the main module's zip.
module fencepost-npm

go 1.26.0
