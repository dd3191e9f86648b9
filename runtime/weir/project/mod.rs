//! A user's project: creating one, and building its components with each language's toolchain.
//!
//! Weir keeps its own files in the project's `.weir/` folder, which may be deleted at any time. They are
//! this release's SDKs, the pinned tools, and the output of builds.
//!
//! | File | Does |
//! |---|---|
//! | `template` | Writes a new project |
//! | `build` | Defines [`Project`], and builds one of its components |
//! | `inputs` | Finds the files that a build reads, and whether they have changed |
//! | `job` | Describes one build to a toolchain |
//! | `languages` | Runs each language's toolchain |
//! | `module` | Finishes the WebAssembly module that a toolchain made |
//! | `sdk` | Unpacks the SDKs and the WIT, which are embedded in the binary |
//! | `tools` | Runs other programs, and installs pinned ones |
//! | `files` | Writes files atomically, and prepares `.weir/` |

mod build;
mod files;
mod inputs;
mod job;
mod languages;
mod module;
mod sdk;
mod template;
mod tools;

pub use self::build::Project;
pub use self::inputs::FileStamps;
pub use self::template::create;
