//! Turns a component into machine code, once for each digest.
//!
//! Compiling cannot be interrupted, and a valid component can make it take gigabytes or hours, so
//! it is done by a child process under limits. Machine code is trusted blindly when it is loaded:
//! it comes only from this cache, never from a user.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sha2::{Digest, Sha256};
use wasi_preview1_component_adapter_provider as adapter;
use wasmtime::Engine;
use wasmtime::component::Component;

use weir_model::private_dir;

/// The argument that makes the `weir` binary a compiler, from stdin to stdout.
pub const COMPILE_COMMAND: &str = "compile-component";

pub const MAX_COMPONENT_BYTES: u64 = 128 << 20;
const MAX_CPU_SECONDS: u64 = 300;
const MAX_MEMORY_BYTES: u64 = 6 << 30;

/// Machine code that is older than this is removed when more is added, and compiled again if need be.
const MAX_CACHE_AGE: Duration = Duration::from_secs(30 * 24 * 60 * 60);

const WASM_MAGIC: &[u8] = b"\0asm";
const CORE_MODULE_HEADER: &[u8] = b"\0asm\x01\0\0\0";

/// Where components are compiled, and where the result is kept.
pub struct Compiler {
    /// The program to run with [`COMPILE_COMMAND`]. If there is none, this process compiles.
    pub program: Option<PathBuf>,
    /// The folder of machine code. A file's name is its component's digest, and a hash of the engine's
    /// settings.
    pub cache: PathBuf,
}

pub(super) fn engine() -> Result<Engine> {
    let mut config = wasmtime::Config::new();
    config.epoch_interruption(true);
    Ok(Engine::new(&config)?)
}

impl Compiler {
    /// A compiler whose cache is in `WEIR_CACHE_DIR`, or else in the user's cache folder.
    pub fn for_user(program: Option<PathBuf>) -> Result<Self> {
        let cache = std::env::var_os("WEIR_CACHE_DIR")
            .map(PathBuf::from)
            .or_else(|| Some(dirs::cache_dir()?.join("weir")));
        let cache = cache.context(
            "there is no home folder to keep compiled components in; set WEIR_CACHE_DIR",
        )?;
        Ok(Self { program, cache: cache.join("components") })
    }

    /// Loads a component's machine code from the cache, compiling it first if need be. Errors call the
    /// component `name`.
    pub(super) fn load(&self, engine: &Engine, name: &str, wasm: &[u8]) -> Result<Component> {
        check_wasm(name, wasm)?;
        private_dir::create_or_restrict(&self.cache)
            .and_then(|()| self.cache.parent().map_or(Ok(()), private_dir::check_parent))
            .context(
                "cannot keep compiled components; WEIR_CACHE_DIR names another folder for them",
            )?;
        let mut settings = DefaultHasher::new();
        (env!("CARGO_PKG_VERSION"), engine.precompile_compatibility_hash()).hash(&mut settings);
        let file_name = format!("{}-{:016x}.cwasm", digest(wasm), settings.finish());
        let cached = self.cache.join(file_name);
        // SAFETY: the folder is private. Only `store` writes there, and it renames into place a whole file
        // that Weir's own compiler made.
        let open = || unsafe { Component::deserialize_file(engine, &cached) };
        if let Ok(component) = open() {
            return Ok(component);
        }
        let code = self.compile(engine, wasm).with_context(|| format!("{name} cannot be used"))?;
        self.prune(|_, age| age > MAX_CACHE_AGE);
        self.store(&cached, &code).with_context(|| {
            format!(
                "cannot write to {}; set WEIR_CACHE_DIR to a folder of your own",
                self.cache.display()
            )
        })?;
        Ok(open()?)
    }

    /// Removes the cached files that `is_stale` picks, given the component's digest and the file's age.
    /// Failures are ignored, since they only leave the cache larger.
    pub(super) fn prune(&self, is_stale: impl Fn(&str, Duration) -> bool) {
        let Ok(files) = std::fs::read_dir(&self.cache) else { return };
        for file in files.flatten() {
            let name = file.file_name();
            let written_at = file.metadata().and_then(|metadata| metadata.modified());
            let age = written_at.ok().and_then(|at| at.elapsed().ok()).unwrap_or_default();
            if let Some((digest, _)) = name.to_string_lossy().split_once('-')
                && is_stale(digest, age)
            {
                let _ = std::fs::remove_file(file.path());
            }
        }
    }

    fn compile(&self, engine: &Engine, wasm: &[u8]) -> Result<Vec<u8>> {
        let Some(program) = &self.program else { return compile(engine, wasm) };
        let mut input = tempfile::tempfile()?;
        input.write_all(wasm)?;
        input.rewind()?;
        let mut command = Command::new(program);
        // The compiler reads untrusted bytes, so it gets none of the secrets in the environment.
        command.arg(COMPILE_COMMAND).env_clear().stdin(Stdio::from(input));
        let output = command.output().context("cannot start the compiler")?;
        match output.status.code() {
            Some(0) => Ok(output.stdout),
            Some(_) => bail!(
                "{}",
                String::from_utf8_lossy(&output.stderr).trim().trim_start_matches("error: ")
            ),
            None => bail!(
                "the compiler was stopped ({}); it may use {MAX_CPU_SECONDS} CPU seconds and {} GiB",
                output.status,
                MAX_MEMORY_BYTES >> 30
            ),
        }
    }

    fn store(&self, path: &Path, code: &[u8]) -> Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.cache)?;
        file.write_all(code)?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(())
    }
}

/// Reads a WebAssembly file, and checks its header and its size.
pub fn read_wasm(path: &Path) -> Result<Vec<u8>> {
    let name = path.display();
    let mut wasm = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_COMPONENT_BYTES + 1).read_to_end(&mut wasm))
        .with_context(|| format!("cannot read {name} (run `weir build`, or correct the path, which starts at the manifest's folder)"))?;
    check_wasm(&name.to_string(), &wasm)?;
    Ok(wasm)
}

fn check_wasm(name: &str, wasm: &[u8]) -> Result<()> {
    ensure!(
        wasm.starts_with(WASM_MAGIC),
        "{name} is not a WebAssembly component; name the .wasm file that your build produces"
    );
    ensure!(
        wasm.len() as u64 <= MAX_COMPONENT_BYTES,
        "{name} is over the limit of {} MiB",
        MAX_COMPONENT_BYTES >> 20
    );
    Ok(())
}

fn compile(engine: &Engine, wasm: &[u8]) -> Result<Vec<u8>> {
    let wrapped;
    let component = if wasm.starts_with(CORE_MODULE_HEADER) {
        wrapped = wrap_core_module(wasm).context(
            "it is a core module that cannot be made a component; build it with a Weir SDK",
        )?;
        &wrapped
    } else {
        wasm
    };
    engine
        .precompile_component(component)
        .map_err(anyhow::Error::from)
        .context("it is not a valid component")
}

/// Makes a component of a core module that embeds the WIT world, as `cargo build` leaves it.
fn wrap_core_module(module: &[u8]) -> Result<Vec<u8>> {
    wit_component::ComponentEncoder::default()
        .module(module)?
        .adapter(
            adapter::WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME,
            adapter::WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER,
        )?
        .encode()
}

/// Runs [`COMPILE_COMMAND`]: limits this process's resources, and compiles stdin to stdout.
pub fn compile_in_this_process() -> Result<()> {
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    for (resource, limit) in
        [(Resource::Cpu, MAX_CPU_SECONDS), (Resource::Data, MAX_MEMORY_BYTES), (Resource::Core, 0)]
    {
        let limit = Some(getrlimit(resource).current.map_or(limit, |current| current.min(limit)));
        setrlimit(resource, Rlimit { current: limit, maximum: limit })?;
    }
    let mut wasm = Vec::new();
    std::io::stdin().read_to_end(&mut wasm)?;
    let mut stdout = std::io::stdout();
    stdout.write_all(&compile(&engine()?, &wasm)?)?;
    Ok(stdout.flush()?)
}

/// SHA-256, in hex.
pub fn digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}
