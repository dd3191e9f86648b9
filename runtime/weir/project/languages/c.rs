//! C, by Zig's compiler, which brings a libc for WASI.

use std::fs;
use std::path::Path;

use anyhow::Result;

use super::python::provide_wheel;
use crate::project::tools::{program_in, run};
use crate::project::{Job, OWN_FOLDER, bundle, module};

const ZIG: &str = "ziglang==0.17.1";

const FLAGS: &[&str] = &[
    "-target",
    "wasm32-wasi",
    "-mexec-model=reactor",
    "-O2",
    "-g0",
    "-Wall",
    // Zig takes -O2 to mean that `assert` is not wanted.
    "-UNDEBUG",
    // Address 0 can be read in Wasm, so these mistakes would otherwise pass in silence.
    "-fsanitize=null,array-bounds,integer-divide-by-zero",
    "-fno-sanitize-recover=all",
    "-Wl,-z,stack-size=1048576",
];

pub fn build(job: &Job) -> Result<()> {
    let tools = provide_wheel(job, ZIG)?;
    let (mut zig, cache) = (program_in(job.folder, tools.join("ziglang/zig")), tools.join("cache"));
    zig.env("ZIG_GLOBAL_CACHE_DIR", &cache).env("ZIG_LOCAL_CACHE_DIR", &cache);
    // The checks above store each file's path as it is given, whatever `-ffile-prefix-map` says.
    let sdk = Path::new(OWN_FOLDER).join(bundle::SDK_FOLDER).join("c");
    zig.arg("cc").args(FLAGS).arg("-I").arg(sdk.join("include"));
    // The SDK's go first, so that its `assert` is linked and not libc's.
    let own = bundle::files("c").into_iter().map(|(path, _)| sdk.join(path));
    zig.args(own.filter(|path| path.extension().is_some_and(|extension| extension == "c")));
    run(zig.args(job.sources).arg("-o").arg(&job.output))?;
    // That of libc is ten times the size of the code. Functions keep their names.
    Ok(fs::write(&job.output, module::without_debug_data(&fs::read(&job.output)?)?)?)
}
