//! The `weir` command.

/// librdkafka and RocksDB use this allocator too. They free most memory on a different thread from the one
/// that allocated it, which mimalloc handles well.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    weir::main()
}
