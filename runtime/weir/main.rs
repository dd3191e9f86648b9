//! The `weir` command.

/// It serves librdkafka and RocksDB too, which free most memory on another thread than took it.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    weir::main()
}
