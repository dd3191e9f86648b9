module app

go 1.24

require weir v0.0.0

// `weir build` puts the SDK here. Add other modules with `go get`.
replace weir => ./.weir/sdk/go
