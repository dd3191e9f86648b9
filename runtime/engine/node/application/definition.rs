//! What a user writes: a manifest or SQL, with the schemas that it has in files.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use weir_model::codec::Registry;
use weir_plan::sql::{self, Relation, Surroundings};
use weir_plan::{Invalid, Manifest};

const MAX_BYTES: u64 = 1 << 20;

pub struct Definition {
    /// Its ending says whether the text is SQL, and other files are found from its folder.
    pub path: PathBuf,
    pub text: String,
}

impl Definition {
    /// Reads a file, or a folder's `app.toml` or else its `app.sql`.
    pub fn read(path: &Path) -> Result<Self, Invalid> {
        let [toml, sql] = ["app.toml", "app.sql"].map(|name| path.join(name));
        let path = match path.is_dir() {
            true if sql.exists() && !toml.exists() => sql,
            true => toml,
            false => path.to_owned(),
        };
        let text = read_text(&path).map_err(|error| {
            Invalid(format!("{error:#}; name a manifest, a .sql file, or a folder that holds app.toml or app.sql"))
        })?;
        Ok(Self { path, text })
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// With its schemas' files read from disk, and with `name` in place of its own.
    pub fn manifest(&self, name: Option<&str>, registry: &Registry) -> Result<Manifest> {
        let read = &mut |file: &str| read_text(&self.folder().join(file));
        let (mut manifest, _) =
            self.compile(Surroundings { registry, read, admit: &|_| Ok(()), hindrance: None })?;
        if let Some(name) = name {
            manifest.rename(name).map_err(|error| Invalid(format!("--name: {error}")))?;
        }
        Ok(manifest)
    }

    /// Also returns the streams and tables, if it is SQL.
    pub fn compile(&self, mut around: Surroundings) -> Result<(Manifest, Vec<Relation>)> {
        let (path, mut files) = (self.path.display().to_string(), Vec::new());
        let (mut manifest, relations) = if sql::is_sql(&path) {
            // A stream that no query reads may have a schema's file too.
            let read = &mut |file: &str| {
                (around.read)(file).inspect(|text| files.push((file.to_owned(), text.clone())))
            };
            let mut noting = Surroundings { read, hindrance: None, ..around };
            let compiled = sql::compile(&path, &self.text, &mut noting);
            compiled.map_err(|invalid| noting.hindrance.unwrap_or(invalid.into()))?
        } else {
            (Manifest::parse(&path, &self.text)?, Vec::new())
        };
        manifest.files.extend(files);
        manifest.load_schemas(&mut around.read)?;
        Ok((manifest, relations))
    }
}

pub fn read_text(path: &Path) -> Result<String> {
    let read = || {
        let mut text = String::new();
        let file = encoding_rs_io::DecodeReaderBytesBuilder::new()
            .strip_bom(true)
            .build(std::fs::File::open(path)?);
        file.take(MAX_BYTES + 1).read_to_string(&mut text)?;
        ensure!(text.len() as u64 <= MAX_BYTES, "it is over the limit of 1 MiB");
        Ok(text)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}
