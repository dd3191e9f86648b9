//! How each language's sources become a module or a component.

mod c;
mod go;
mod javascript;
mod python;
mod rust;

use anyhow::Result;

use weir_plan::Language;

use super::Job;

pub fn build(language: Language, job: &Job) -> Result<()> {
    match language {
        Language::Rust => rust::build(job),
        Language::Python => python::build(job),
        Language::JavaScript | Language::TypeScript => javascript::build(job),
        Language::Go => go::build(job),
        Language::C => c::build(job),
    }
}
