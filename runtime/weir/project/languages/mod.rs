//! Builds a module or a component from sources. Each language's file runs that language's toolchain.

mod c;
mod go;
mod javascript;
mod python;
mod rust;

use anyhow::Result;

use weir_plan::Language;

use super::job::BuildJob;

/// Runs a language's toolchain, which writes `job.output`.
pub fn build(language: Language, job: &BuildJob) -> Result<()> {
    match language {
        Language::Rust => rust::build(job),
        Language::Python => python::build(job),
        Language::JavaScript | Language::TypeScript => javascript::build(job),
        Language::Go => go::build(job),
        Language::C => c::build(job),
    }
}
