//! Adapts the schemas that Confluent's tools accept, and `protox` would refuse.
//!
//! Custom options are dropped, since none changes the encoding, and Kafka Connect uses them with no import. A file
//! of an edition is parsed as proto3, and its features then become the settings that proto3 has for them.

use std::borrow::Cow;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use prost_reflect::prost_types::field_descriptor_proto::{Label, Type};
use prost_reflect::prost_types::{
    DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, FileDescriptorProto,
    OneofDescriptorProto, UninterpretedOption,
};
use regex::{Captures, Regex};

/// What a field's `default` is called while an edition is parsed, since proto3 has no defaults.
const DEFAULT_OPTION: &str = "features.default";

/// The features that decide how a field is read and written. A field has those of its file unless it sets them.
#[derive(Clone, Copy, Default)]
struct Features {
    has_implicit_presence: bool,
    is_expanded: bool,
    is_delimited: bool,
}

/// Returns the text of a file of an edition in proto3's syntax, or `None` for any other file.
pub fn edition_as_proto3(text: &str) -> Result<Option<String>> {
    // Comments and strings are matched whole, so that what is inside them is passed over.
    static PARTS: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
        Regex::new(concat!(
            r#"//.*|/\*(?s:.*?)\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"#,
            r#"|(?<edition>\bedition\s*=\s*["']\d+["'])|(?<default>[\[,]\s*)default\s*="#,
            r"|(?<unneeded>\b(?:reserved\s+[A-Za-z_]|extensions\s+\d|import\s+option\b)[^;]*;)",
            r"|\b(?:export|local)\s+(?<keyword>message|enum)\b",
        ))
    });
    let parts = PARTS.as_ref().map_err(Clone::clone)?;
    if !parts.captures_iter(text).any(|found| found.name("edition").is_some()) {
        return Ok(None);
    }
    let replace = |found: &Captures| match (found.name("default"), found.name("keyword")) {
        _ if found.name("edition").is_some() => Cow::from("syntax = \"proto3\""),
        _ if found.name("unneeded").is_some() => "".into(),
        (Some(before), _) => format!("{}{DEFAULT_OPTION} =", before.as_str()).into(),
        (_, Some(keyword)) => keyword.as_str().to_owned().into(),
        _ => found[0].to_owned().into(),
    };
    Ok(Some(parts.replace_all(text, replace).into()))
}

/// Drops a parsed file's services and custom options, and applies its features if it is of an edition.
pub fn normalize(file: &mut FileDescriptorProto, is_edition: bool) -> Result<()> {
    let options = file.options.take().unwrap_or_default().uninterpreted_option;
    let features = is_edition.then(|| Features::default().with(&options));
    file.service.clear();
    file.extension.clear();
    file.enum_type.iter_mut().for_each(normalize_enum);
    file.message_type.iter_mut().try_for_each(|message| normalize_message(message, features))
}

fn name_of(option: &UninterpretedOption) -> String {
    let is_custom = option.name.first().is_some_and(|part| part.is_extension);
    Vec::from_iter(option.name.iter().filter(|_| !is_custom).map(|part| part.name_part.as_str()))
        .join(".")
}

fn normalize_enum(own: &mut EnumDescriptorProto) {
    if let Some(options) = &mut own.options {
        options.uninterpreted_option.retain(|option| name_of(option) == "allow_alias");
    }
    for value in &mut own.value {
        value.options = None;
    }
}

fn normalize_message(message: &mut DescriptorProto, features: Option<Features>) -> Result<()> {
    let mut is_map_entry = false;
    if let Some(options) = &mut message.options {
        options.uninterpreted_option.retain(|option| name_of(option) == "map_entry");
        is_map_entry = options.map_entry() || !options.uninterpreted_option.is_empty();
    }
    message.extension.clear();
    message.extension_range.iter_mut().for_each(|range| range.options = None);
    message.oneof_decl.iter_mut().for_each(|oneof| oneof.options = None);
    message.enum_type.iter_mut().for_each(normalize_enum);
    for field in &mut message.field {
        if let Some(features) = features.filter(|_| !is_map_entry) {
            apply_features(field, features, &mut message.oneof_decl)?;
        }
        if let Some(options) = &mut field.options {
            options
                .uninterpreted_option
                .retain(|option| matches!(&*name_of(option), "packed" | "default"));
        }
    }
    message.nested_type.iter_mut().try_for_each(|inner| normalize_message(inner, features))
}

fn apply_features(
    field: &mut FieldDescriptorProto,
    outer: Features,
    oneofs: &mut Vec<OneofDescriptorProto>,
) -> Result<()> {
    let options = field.options.get_or_insert_default();
    let features = outer.with(&options.uninterpreted_option);
    if let Some(option) =
        options.uninterpreted_option.iter().find(|option| name_of(option) == DEFAULT_OPTION)
    {
        let text =
            option.string_value.as_deref().map(|bytes| String::from_utf8_lossy(bytes).into());
        field.default_value = text
            .or(option.identifier_value.clone())
            .or(option.positive_int_value.map(|number| number.to_string()))
            .or(option.negative_int_value.map(|number| number.to_string()))
            .or(option.double_value.map(|number| number.to_string()));
    }
    let is_list = field.label == Some(Label::Repeated.into());
    let is_sized =
        [Type::String, Type::Bytes].iter().any(|&kind| field.r#type == Some(kind.into()));
    if is_list && features.is_expanded && !is_sized {
        options.packed = Some(false);
    }
    ensure!(
        !features.is_delimited || field.type_name.is_none(),
        "the field `{}` has `message_encoding = DELIMITED`, which is not supported",
        field.name()
    );
    // In proto3, a field has presence by being alone in a `oneof`.
    if !is_list && !features.has_implicit_presence && field.oneof_index.is_none() {
        field.proto3_optional = Some(true);
        field.oneof_index = Some(oneofs.len() as i32);
        oneofs.push(OneofDescriptorProto {
            name: Some(format!("__{}", field.name())),
            options: None,
        });
    }
    Ok(())
}

impl Features {
    fn with(mut self, options: &[UninterpretedOption]) -> Self {
        for option in options {
            match (&*name_of(option), option.identifier_value()) {
                ("features.field_presence", value) => {
                    self.has_implicit_presence = value == "IMPLICIT"
                }
                ("features.repeated_field_encoding", value) => {
                    self.is_expanded = value == "EXPANDED"
                }
                ("features.message_encoding", value) => self.is_delimited = value == "DELIMITED",
                _ => {}
            }
        }
        self
    }
}
