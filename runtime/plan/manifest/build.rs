//! The `[build]` table: what each component is made from.

use std::path::Path;

use anyhow::{Context, Error, Result, bail, ensure};
use serde::Deserialize;

const FORMS: &str =
    "name a source file, a list of .c files, or { run = [\"PROGRAM\", \"ARGUMENT\"] }";

#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
#[serde(try_from = "toml::Value")]
pub enum Recipe {
    /// At least one, and more only in C.
    Sources(Language, Vec<String>),
    /// A program, and its arguments.
    Run(String, Vec<String>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "lower")]
pub enum Language {
    Rust,
    #[value(alias = "py")]
    Python,
    #[value(alias = "js")]
    JavaScript,
    #[value(alias = "ts")]
    TypeScript,
    Go,
    C,
}

impl Language {
    fn of(source: &str) -> Result<Self> {
        let name = Path::new(source).file_name().and_then(|name| name.to_str()).unwrap_or("");
        Ok(match (name, name.rsplit_once('.').map_or("", |(_, extension)| extension)) {
            ("Cargo.toml", _) => Self::Rust,
            ("go.mod", _) => Self::Go,
            (_, "py") => Self::Python,
            (_, "js" | "mjs") => Self::JavaScript,
            (_, "ts" | "mts") => Self::TypeScript,
            (_, "c") => Self::C,
            _ => bail!(
                "{source:?} is not a source that Weir builds; name a Cargo.toml, a go.mod, or a .py, .js, .ts or .c file"
            ),
        })
    }
}

impl TryFrom<toml::Value> for Recipe {
    type Error = Error;

    fn try_from(value: toml::Value) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(untagged, deny_unknown_fields)]
        enum Written {
            One(String),
            Many(Vec<String>),
            Run { run: Vec<String> },
        }

        ensure!(value.get("wasm").is_none(), "a file's name has a dot, so put it in quotes");
        let sources = match value.try_into().ok().context(FORMS)? {
            Written::One(source) => vec![source],
            Written::Many(sources) => sources,
            Written::Run { run } => {
                let (program, arguments) = run.split_first().context(FORMS)?;
                return Ok(Self::Run(program.clone(), arguments.into()));
            }
        };
        let languages: Vec<_> = sources.iter().map(|it| Language::of(it)).collect::<Result<_>>()?;
        ensure!(
            languages.len() == 1 || languages.iter().all(|&language| language == Language::C),
            "only C takes a list of files; name the one that imports the others"
        );
        Ok(Self::Sources(*languages.first().context(FORMS)?, sources))
    }
}
