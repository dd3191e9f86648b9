//! What a user writes: a manifest or SQL, with the files of schemas that it refers to.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use weir_model::codec::SchemaRegistry;
use weir_plan::sql::{self, Relation, SchemaAccess};
use weir_plan::{Invalid, Manifest};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// The text of an application's manifest or SQL.
pub struct Definition {
    /// The file's extension says whether the text is SQL. Other paths are relative to the file's folder.
    pub path: PathBuf,
    pub text: String,
}

impl Definition {
    /// Reads a file, or a folder's `app.toml` or else its `app.sql`.
    pub fn read(path: &Path) -> Result<Self, Invalid> {
        let [toml, sql] = ["app.toml", "app.sql"].map(|name| path.join(name));
        let path = if !path.is_dir() {
            path.to_owned()
        } else if sql.exists() && !toml.exists() {
            sql
        } else {
            toml
        };
        let text = read_text(&path).map_err(|error| {
            Invalid(format!("{error:#}; name a manifest, a .sql file, or a folder that holds app.toml or app.sql"))
        })?;
        Ok(Self { path, text })
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// Compiles the manifest, and reads its schemas' files from disk. `name` replaces the application's name.
    pub fn manifest(&self, name: Option<&str>, registry: &SchemaRegistry) -> Result<Manifest> {
        let read = &mut |file: &str| read_text(&self.folder().join(file));
        let (mut manifest, _) = self.compile(SchemaAccess {
            registry,
            read,
            check_subject: &|_| Ok(()),
            outage: None,
        })?;
        if let Some(name) = name {
            manifest.rename(name).map_err(|error| Invalid(format!("--name: {error}")))?;
        }
        Ok(manifest)
    }

    /// Compiles the manifest. If the text is SQL, this also returns the streams and tables that it declares.
    pub fn compile(&self, mut environment: SchemaAccess) -> Result<(Manifest, Vec<Relation>)> {
        let path = self.path.display().to_string();
        let mut files = Vec::new();
        let (mut manifest, relations) = if sql::is_sql(&path) {
            // Every file that is read is kept, since a stream that no query reads may have a schema's file too.
            let read = &mut |file: &str| {
                let text = (environment.read)(file)?;
                files.push((file.to_owned(), text.clone()));
                Ok(text)
            };
            let mut recording = SchemaAccess { read, outage: None, ..environment };
            let compiled = sql::compile(&path, &self.text, &mut recording);
            // An outage is reported as it is, and not as a fault in the SQL.
            compiled.map_err(|invalid| recording.outage.unwrap_or(invalid.into()))?
        } else {
            (Manifest::parse(&path, &self.text)?, Vec::new())
        };
        manifest.files.extend(files);
        manifest.load_schemas(&mut environment.read)?;
        Ok((manifest, relations))
    }
}

/// Reads a text file of at most 1 MiB. A byte order mark selects UTF-16 or UTF-8, and is removed.
pub fn read_text(path: &Path) -> Result<String> {
    let read = || {
        let mut text = String::new();
        let file = encoding_rs_io::DecodeReaderBytesBuilder::new()
            .strip_bom(true)
            .build(std::fs::File::open(path)?);
        file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text)?;
        ensure!(text.len() as u64 <= MAX_FILE_BYTES, "it is over the limit of 1 MiB");
        Ok(text)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}
