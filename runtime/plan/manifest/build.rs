//! The `[build]` table: how `weir build` makes each component.

use std::path::Path;

use anyhow::{Context, Error, Result, bail, ensure};
use serde::Deserialize;

const FORMS_HELP: &str =
    "name a source file, a list of .c files, or { run = [\"PROGRAM\", \"ARGUMENT\"] }";

/// How one component is built.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
#[serde(try_from = "toml::Value")]
pub enum Recipe {
    /// From source files. There is at least one file, and only C can have more.
    Sources(Language, Vec<String>),
    /// By running a program with these arguments.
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
    fn of_source(source: &str) -> Result<Self> {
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
        enum RecipeForm {
            One(String),
            Many(Vec<String>),
            Run { run: Vec<String> },
        }

        // TOML reads an unquoted `app.wasm = ...` as a table `app` with the key `wasm`.
        ensure!(value.get("wasm").is_none(), "a file's name has a dot, so put it in quotes");
        let sources = match value.try_into().ok().context(FORMS_HELP)? {
            RecipeForm::One(source) => vec![source],
            RecipeForm::Many(sources) => sources,
            RecipeForm::Run { run } => {
                let (program, arguments) = run.split_first().context(FORMS_HELP)?;
                return Ok(Self::Run(program.clone(), arguments.into()));
            }
        };
        let languages: Vec<_> =
            sources.iter().map(|source| Language::of_source(source)).collect::<Result<_>>()?;
        ensure!(
            languages.len() == 1 || languages.iter().all(|&language| language == Language::C),
            "only C takes a list of files; name the one that imports the others"
        );
        Ok(Self::Sources(*languages.first().context(FORMS_HELP)?, sources))
    }
}
