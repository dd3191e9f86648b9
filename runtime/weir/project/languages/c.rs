//! Builds C with Zig's compiler, which includes a libc for WASI.

use std::fs;
use std::path::Path;

use anyhow::Result;

use super::python::ensure_wheel;
use crate::project::files::WEIR_FOLDER;
use crate::project::job::BuildJob;
use crate::project::tools::{command_in, run};
use crate::project::{module, sdk};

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
    // Address 0 can be read in Wasm, so without these checks such bugs would go unnoticed.
    "-fsanitize=null,array-bounds,integer-divide-by-zero",
    "-fno-sanitize-recover=all",
    "-Wl,-z,stack-size=1048576",
];

pub fn build(job: &BuildJob) -> Result<()> {
    let tools = ensure_wheel(job, ZIG)?;
    let mut zig = command_in(job.folder, tools.join("ziglang/zig"));
    let cache = tools.join("cache");
    zig.env("ZIG_GLOBAL_CACHE_DIR", &cache).env("ZIG_LOCAL_CACHE_DIR", &cache);
    // The SDK's path is relative, because the sanitizer checks store each file's path as it is given,
    // whatever `-ffile-prefix-map` says.
    let sdk_folder = Path::new(WEIR_FOLDER).join(sdk::SDK_FOLDER).join("c");
    zig.arg("cc").args(FLAGS).arg("-I").arg(sdk_folder.join("include"));
    // The SDK's sources go first, so that its `assert` is linked in place of libc's.
    let sdk_files = sdk::embedded_files("c").into_iter().map(|(path, _)| sdk_folder.join(path));
    zig.args(sdk_files.filter(|path| path.extension().is_some_and(|extension| extension == "c")));
    run(zig.args(job.sources).arg("-o").arg(&job.output))?;
    // The debug data of libc is ten times the size of the code. Functions keep their names without it.
    Ok(fs::write(&job.output, module::without_debug_data(&fs::read(&job.output)?)?)?)
}
