//! Compiles a schema from texts in memory. No file is opened.

use std::collections::HashMap;
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use prost_reflect::FileDescriptor;
use prost_reflect::prost::Message;
use prost_reflect::prost_types::FileDescriptorProto;
use protox::Compiler;
use protox::file::{File, FileResolver, GoogleFileResolver};
use regex::Regex;

use super::known;
use super::normalize::{edition_as_proto3, normalize};
use crate::codec::schema_text::SchemaText;

/// The file name under which the schema itself is compiled.
const ROOT: &str = "schema.proto";

/// Limits on brackets, and on the dots in one statement. The parser recurses, and has no limit of its own.
const MAX_NESTING: usize = 32;
const MAX_DOTS: usize = 100;

/// Resolves imports to the built-in files, or to the schema's own files by name.
struct Files(HashMap<String, File>);

impl FileResolver for Files {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        match known::text(name) {
            Some(text) => File::from_source(name, &text),
            // Google's files come first, so that a message with a well-known name has the well-known fields.
            None => GoogleFileResolver::new()
                .open_file(name)
                .or_else(|absent| self.0.get(name).cloned().ok_or(absent)),
        }
    }
}

/// Whether a file is built in, so that it need not be read.
pub fn is_built_in(name: &str) -> bool {
    Files(HashMap::new()).open_file(name).is_ok()
}

pub fn imports(name: &str, text: &str) -> Result<Vec<String>> {
    Ok(parse(name, text)?.file_descriptor_proto().dependency.clone())
}

pub fn compile(schema: &SchemaText) -> Result<FileDescriptor> {
    let texts = schema.references.iter().map(|(name, text)| (&**name, text));
    let files = texts
        .chain([(ROOT, &schema.text)])
        .map(|(name, text)| Ok((name.into(), parse(name, text)?)));
    let mut compiler = Compiler::with_file_resolver(Files(files.collect::<Result<_>>()?));
    compiler.open_file(ROOT).map_err(explain)?;
    compiler.descriptor_pool().get_file_by_name(ROOT).context("the Protobuf schema is empty")
}

/// Parses one file. Some clients register a file's descriptor, in base64, in place of its text.
fn parse(name: &str, text: &str) -> Result<File> {
    if let Ok(bytes) = BASE64_STANDARD.decode(text) {
        let mut file =
            FileDescriptorProto::decode(&*bytes).context("the Protobuf schema is wrong")?;
        normalize(&mut file, false)?;
        return Ok(File::from_file_descriptor_proto(FileDescriptorProto {
            name: Some(name.into()),
            ..file
        }));
    }
    check_nesting(text).with_context(|| name.to_owned())?;
    let edition = edition_as_proto3(text)?;
    let parsed = File::from_source(name, edition.as_deref().unwrap_or(text)).map_err(explain)?;
    let mut file = parsed.file_descriptor_proto().clone();
    normalize(&mut file, edition.is_some())?;
    // The file as it was parsed has its text, by which an error can name a line.
    Ok(if file == *parsed.file_descriptor_proto() {
        parsed
    } else {
        File::from_file_descriptor_proto(file)
    })
}

/// Words a compiler's error. Only the error's `Debug` form has the line and column.
fn explain(error: protox::Error) -> anyhow::Error {
    anyhow!(
        "the Protobuf schema is wrong: {}",
        format!("{error:?}").replace(&format!("{ROOT}:"), "line ")
    )
}

/// Refuses text that could overflow the parser's stack.
fn check_nesting(text: &str) -> Result<()> {
    // Comments and strings are matched whole, so that the punctuation inside them is passed over.
    static TOKENS: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
        Regex::new(r#"//.*|/\*(?s:.*?)\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|[{}<>.;#]"#)
    });
    let mut braces = 0_usize;
    let mut angles = 0_usize;
    let mut dots = 0;
    for token in TOKENS.as_ref().map_err(Clone::clone)?.find_iter(text) {
        match token.as_str() {
            "{" => braces += 1,
            "}" => braces = braces.saturating_sub(1),
            "<" => angles += 1,
            ">" => angles = angles.saturating_sub(1),
            "." => dots += 1,
            ";" => dots = 0,
            other => {
                ensure!(other != "#", "a comment that begins with `#` is not supported; use `//`")
            }
        }
        ensure!(
            braces + angles <= MAX_NESTING && dots <= MAX_DOTS,
            "it nests deeper than the limit of {MAX_NESTING} levels, or has over {MAX_DOTS} dots in a statement"
        );
    }
    Ok(())
}
