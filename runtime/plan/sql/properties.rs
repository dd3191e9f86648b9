//! A `WITH (…)`, and the settings of a source or a sink that it comes to.

use toml::{Table, Value};

use weir_model::codec::Part;
use weir_model::diagnostic::nearest;
use weir_model::types::{Columns, Type};

use super::Outcome;
use super::ast::{At, Function};
use super::catalog::Relation;

const FORMATS: [&str; 10] = [
    "JSON",
    "AVRO",
    "PROTOBUF",
    "AVRO_NOSR",
    "PROTOBUF_NOSR",
    "DELIMITED",
    "KAFKA",
    "DEBEZIUM",
    "TEXT",
    "NONE",
];

/// Those that have not been taken yet, and the names that have been asked for.
pub struct Properties {
    left: Vec<[At<String>; 2]>,
    asked: Vec<String>,
    pub place: At<()>,
}

impl Properties {
    pub fn new(all: &At<Vec<[At<String>; 2]>>) -> Outcome<Self> {
        match (1..all.len()).find(|&at| all[..at].iter().any(|[name, _]| name.it == all[at][0].it))
        {
            Some(at) => Err(all[at][0].diagnostic(format!("{} is given twice", all[at][0].it))),
            None => Ok(Self { left: all.it.clone(), asked: Vec::new(), place: all.with(()) }),
        }
    }

    pub fn take(&mut self, name: &str) -> Option<At<String>> {
        self.asked.push(name.into());
        self.left.extract_if(.., |[own, _]| own.it == name).next().map(|[_, value]| value)
    }

    pub fn number(&mut self, name: &str) -> Outcome<Option<Value>> {
        let number = self.take(name).map(|it| {
            it.parse::<i64>().map_err(|_| it.diagnostic(format!("{name} is a whole number")))
        });
        Ok(number.transpose()?.map(Value::from))
    }

    pub fn flag(&mut self, name: &str) -> Outcome<bool> {
        Ok(self.switch(name)?.unwrap_or(false))
    }

    /// TRUE or FALSE, if it is given.
    pub fn switch(&mut self, name: &str) -> Outcome<Option<bool>> {
        let parse = |it: At<String>| {
            it.to_lowercase().parse().map_err(|_| it.diagnostic(format!("{name} is TRUE or FALSE")))
        };
        self.take(name).map(parse).transpose()
    }

    /// Refuses any that is left.
    pub fn finish(mut self) -> Outcome<()> {
        let Some([name, _]) = self.left.pop() else { return Ok(()) };
        self.asked.sort();
        self.asked.dedup();
        let help = match (&**name, nearest(&name, self.asked.iter().map(String::as_str))) {
            ("REPLICAS", _) => "the operator sets that, with --replication-factor".into(),
            ("KEY", _) => "write KEY or PRIMARY KEY after the column's type".into(),
            (_, Some(near)) => format!("did you mean {near}?"),
            _ => format!("this statement takes {}", self.asked.join(", ")),
        };
        Err(name.unsupported(format_args!("the property {}", name.it)).with_help(help))
    }

    /// Sets a relation's formats, with all the settings that need no columns. `codec` is the property
    /// that names a guest's function, and the setting for that.
    pub fn formats(
        &mut self,
        relation: &mut Relation,
        codec: [&str; 2],
        functions: &[Function],
    ) -> Outcome<()> {
        let both = self.take("FORMAT");
        let [key, value] =
            ["KEY_FORMAT", "VALUE_FORMAT"].map(|name| self.take(name).or(both.clone()));
        if let Some(name) = self.take(codec[0]) {
            let function =
                functions.iter().find(|it| it.name.eq_ignore_ascii_case(&name) && !it.is_aggregate);
            let function = function.ok_or_else(|| {
                name.diagnostic("there is no such function")
                    .with_help("declare it before, with CREATE FUNCTION")
            })?;
            relation.settings.insert(codec[1].into(), function.export.clone().into());
            relation.settings.insert("component".into(), function.component.it.clone().into());
            relation.value_format = "CUSTOM".into();
        }
        if let Some(value) = value {
            relation.value_format = format_name(&value)?;
        }
        match key {
            Some(key) => relation.key_format = format_name(&key)?,
            None if relation.value_format == "DEBEZIUM" => relation.key_format = "DEBEZIUM".into(),
            None => {}
        }
        let formats = [&relation.key_format, &relation.value_format];
        if formats.iter().any(|it| it.ends_with("_NOSR")) {
            if formats.iter().any(|it| matches!(&***it, "AVRO" | "PROTOBUF")) {
                return Err(self.place.unsupported("a registry for only one of key and value"));
            }
            relation.settings.insert("registry".into(), false.into());
        }
        if let Some(delimiter) = self.take("VALUE_DELIMITER") {
            let spelled = [("TAB", "\t"), ("SPACE", " ")]
                .into_iter()
                .find(|it| delimiter.eq_ignore_ascii_case(it.0));
            relation
                .settings
                .insert("delimiter".into(), spelled.map_or(&**delimiter, |it| it.1).into());
        }
        for (part, setting) in [("KEY", "key-schema"), ("VALUE", "schema")] {
            let mut schema = Table::new();
            for (property, setting) in
                [("FILE", "file"), ("SUBJECT", "subject"), ("FULL_NAME", "message")]
            {
                schema.extend(
                    self.take(&format!("{part}_SCHEMA_{property}"))
                        .map(|it| (setting.into(), it.it.into())),
                );
            }
            schema.extend(self.number(&format!("{part}_SCHEMA_ID"))?.map(|id| ("id".into(), id)));
            relation.settings.extend((!schema.is_empty()).then(|| (setting.into(), schema.into())));
        }
        Ok(())
    }
}

fn format_name(given: &At<String>) -> Outcome<String> {
    let name = given.to_uppercase();
    match FORMATS.contains(&&*name) {
        true => Ok(name),
        false => Err(given
            .unsupported(format_args!("the format {name}"))
            .with_help(format!("use one of {}", FORMATS.join(", ")))),
    }
}

/// What a manifest calls a format for these columns. None if it cannot hold them.
pub fn encoding(format: &str, part: Part, columns: &Columns) -> Option<&'static str> {
    Some(match (format, &columns[..]) {
        (_, []) if part == Part::Key => "text",
        ("JSON", _) => "json",
        ("AVRO" | "AVRO_NOSR", _) => "avro",
        ("PROTOBUF" | "PROTOBUF_NOSR", _) => "protobuf",
        ("DELIMITED", _) => "csv",
        ("DEBEZIUM", _) => "debezium",
        ("TEXT", _) | ("KAFKA", [(_, Type::Text)]) => "text",
        ("CUSTOM", _) | ("KAFKA", [(_, Type::Bytes)]) => "bytes",
        ("KAFKA", [(_, Type::Int)]) => "int",
        ("KAFKA", [(_, Type::BigInt | Type::Timestamp)]) => "long",
        ("KAFKA", [(_, Type::Double)]) => "double",
        _ => return None,
    })
}

/// Adds the settings that need a relation's columns.
pub fn settle_formats(relation: &mut Relation, place: &At<()>) -> Outcome<()> {
    for (part, format, setting) in [
        (Part::Key, &relation.key_format, "key-format"),
        (Part::Value, &relation.value_format, "format"),
    ] {
        let name = encoding(format, part, &relation.part(part == Part::Key)).ok_or_else(|| {
            place.diagnostic(format!("the format {format} cannot hold the columns of this {part}")).with_help(format!(
                "NONE holds none, and KAFKA one INT, BIGINT, DOUBLE, VARCHAR or BYTES; for more, set {}_FORMAT='JSON'",
                part.to_string().to_uppercase()
            ))
        })?;
        relation.settings.insert(setting.into(), name.into());
    }
    Ok(())
}
