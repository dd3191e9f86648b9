//! An application's file: streams and tables, and the queries that fill some from others.

use std::path::Path;

use indexmap::IndexMap;
use toml::{Table, Value};

use weir_model::codec::Part;
use weir_model::diagnostic::with_line_feeds;

use super::Outcome;
use super::ast::{At, Create, Function, Query, Statement};
use super::catalog::{Relation, noun};
use super::compiler::{Compiler, add_function, end, find, replaces, show};
use super::declare::{Surroundings, check_name, declare, set_time};
use super::draft::Section;
use super::parse::Statements;
use super::properties::{Properties, encoding, settle_formats};
use super::query::{Purpose, select};
use crate::{Invalid, Manifest};

const MAX_STATEMENTS: usize = 200;

#[derive(Default)]
struct Script {
    settings: IndexMap<&'static str, At<Value>>,
    functions: Vec<Function>,
    creates: IndexMap<String, At<Create>>,
    inserts: Vec<(At<String>, Query)>,
}

/// `path` labels errors, and names the application: `NAME.sql`, or `NAME/app.sql`.
pub fn compile(
    path: &str,
    text: &str,
    around: &mut Surroundings,
) -> Result<(Manifest, Vec<Relation>), Invalid> {
    let text = &with_line_feeds(text);
    let show = |diagnostic| show(path, text, diagnostic);
    let script = Script::read(text).map_err(show)?;
    let name = script
        .settings
        .get("name")
        .and_then(|name| name.as_str())
        .map_or_else(|| name_of(path), Into::into);
    let mut compiler = Compiler::new(&name, Vec::new(), &script.functions);
    script.compile(text, &mut compiler, around).map_err(show)?;
    Ok((compiler.draft.finish(path, text)?, compiler.relations))
}

fn name_of(path: &str) -> String {
    let path = std::path::absolute(path).unwrap_or_default();
    let folder = path.parent().and_then(Path::file_name);
    let name = path
        .file_stem()
        .filter(|stem| *stem != "app")
        .or(folder)
        .map_or("app".into(), |it| it.to_string_lossy());
    name.chars()
        .take(64)
        .map(|it| if it.is_ascii_alphanumeric() || it == '_' { it } else { '-' })
        .collect()
}

/// What a `SET` comes to in a manifest.
pub fn setting(name: &At<String>, value: &At<String>) -> Outcome<(&'static str, Value)> {
    let text = || Value::from(value.as_str());
    Ok(match (&*name.to_lowercase(), &*value.to_lowercase()) {
        ("auto.offset.reset", start @ ("earliest" | "latest")) => ("start", start.into()),
        ("auto.offset.reset", _) => return Err(value.diagnostic("this is 'earliest' or 'latest'")),
        ("processing.guarantee", given) => {
            ("guarantee", given.trim_end_matches("_v2").replace('_', "-").into())
        }
        ("on-error", policy) => ("on-error", policy.into()),
        ("dead-letter", _) => {
            ("on-error", Table::from_iter([("dead-letter".into(), text())]).into())
        }
        ("advance-when-idle", flag) => {
            ("advance-when-idle", flag.parse::<bool>().map_or_else(|_| text(), Value::from))
        }
        ("name", _) => ("name", text()),
        ("idle", _) => ("idle", text()),
        ("watermark-delay", _) => ("watermark-delay", text()),
        ("max-future", _) => ("max-future", text()),
        ("limits.memory", _) => ("limits.memory", text()),
        ("limits.time", _) => ("limits.time", text()),
        _ => {
            return Err(name.unsupported(format_args!("the setting '{}'", name.it)).with_help(
                "there are 'name', 'auto.offset.reset', 'processing.guarantee', 'on-error', 'dead-letter', 'idle', \
                 'advance-when-idle', 'watermark-delay', 'max-future', 'limits.memory' and 'limits.time'",
            ));
        }
    })
}

impl Script {
    fn read(text: &str) -> Outcome<Self> {
        let (mut script, mut statements, mut count) = (Self::default(), Statements::new(text)?, 0);
        while let Some(statement) = statements.next(&script.functions)? {
            let place = statement.with(());
            count += 1;
            match statement.it {
                _ if count > MAX_STATEMENTS => {
                    return Err(place.diagnostic(format!(
                        "there are over the limit of {MAX_STATEMENTS} statements"
                    )));
                }
                Statement::Set { name, value } => {
                    let (name, setting) = setting(&name, &value)?;
                    script.settings.insert(name, value.with(setting));
                }
                Statement::Function(function) => add_function(&mut script.functions, function)?,
                Statement::Create(create) => {
                    if !script.creates.contains_key(&*create.name)
                        || replaces(&create.name, create.if_exists)?
                    {
                        script.creates.insert(create.name.it.clone(), place.with(create));
                    }
                }
                Statement::Insert { target, query } => script.inserts.push((target, query)),
                Statement::Select(query) => {
                    let select = At { it: (), span: query.span };
                    return Err(select.diagnostic("this query's rows go nowhere").with_help(
                        "put CREATE STREAM NAME AS before it, or run it in `weir sql`",
                    ));
                }
                _ => {
                    return Err(place.diagnostic(
                        "this statement is for `weir sql`, and not for an application",
                    ));
                }
            }
        }
        Ok(script)
    }

    fn compile(
        &self,
        text: &str,
        compiler: &mut Compiler,
        around: &mut Surroundings,
    ) -> Outcome<()> {
        for (&name, value) in &self.settings {
            match name {
                "name" => {}
                "start" => compiler.starts_at_end = value.as_str() == Some("latest"),
                _ => compiler.draft.top.set_dotted(name, value.it.clone(), &value.span),
            }
        }
        let mut waiting = Vec::from_iter(self.creates.values());
        while !waiting.is_empty() {
            let is_waiting = |name: &String| waiting.iter().any(|it| it.name.it == *name);
            let next = waiting.iter().position(|it| {
                !it.query.iter().flat_map(Query::sources).any(|it| is_waiting(&it.name))
            });
            let create = waiting.remove(next.ok_or_else(|| {
                waiting[0].name.diagnostic("this reads itself, by way of its query")
            })?);
            let mut relation = match &create.query {
                Some(query) => self.derive(create, query, compiler)?,
                None => declare(create, &self.functions, around)?,
            };
            relation.statement = text[create.span.clone()].into();
            compiler.places.insert(relation.name.clone(), create.properties.span.clone());
            compiler.relations.push(relation);
            if create.is_table && create.query.is_none() {
                compiler.read(&create.name)?;
            }
        }
        self.insert_all(compiler)?;
        match compiler.draft.is_empty() {
            true => Err(At { it: (), span: 0..0 }
                .diagnostic("there is nothing to run")
                .with_help("add a query, such as CREATE STREAM b AS SELECT * FROM a")),
            false => Ok(()),
        }
    }

    fn inserts_into(&self, name: &str) -> impl Iterator<Item = &(At<String>, Query)> {
        self.inserts.iter().filter(move |(target, _)| target.it == name)
    }

    fn derive(&self, create: &Create, query: &Query, compiler: &mut Compiler) -> Outcome<Relation> {
        let (relation, name) = (derive(create, query, compiler)?, &create.name);
        let step = if self.inserts_into(name).next().is_some() {
            format!("{}-all", name.it)
        } else {
            name.it.clone()
        };
        let mut sink = end("sink", &relation, &create.properties.span);
        sink.put("from", &*step);
        for (name, value) in relation
            .settings
            .iter()
            .filter(|(name, _)| ["time", "time-unit"].contains(&name.as_str()))
        {
            sink.put(name, value.clone());
        }
        // A compacted topic would keep only one window of each key.
        if relation.is_table
            && (relation.window.is_none() || relation.settings.contains_key("windowed-keys"))
        {
            sink.put("compact", true);
        }
        compiler.steps.insert(name.it.clone(), step);
        compiler.stamped.extend(relation.settings.contains_key("time").then(|| name.it.clone()));
        compiler.add(sink, name).map(|()| relation)
    }

    fn insert_all(&self, compiler: &mut Compiler) -> Outcome<()> {
        let targets = IndexMap::<_, _>::from_iter(
            self.inserts.iter().map(|(target, _)| (&target.it, target)),
        );
        let mut ends = Vec::new();
        for target in targets.into_values() {
            let relation = find(&compiler.relations, target)?.clone();
            if relation.is_table || relation.is_source {
                let noun = if relation.is_source { "a SOURCE stream" } else { "a table" };
                return Err(target.unsupported(format_args!("INSERT INTO {noun}")));
            }
            let mut steps = Vec::from_iter(relation.is_derived.then(|| relation.name.clone()));
            for (number, (_, query)) in (1..).zip(self.inserts_into(target)) {
                let name = target.with(format!("{}-insert{number}", target.it));
                select(query, &name, Purpose::Insert(&relation), compiler)?;
                steps.push(name.it);
            }
            ends.push((target, relation, steps));
        }
        for (target, relation, steps) in ends {
            let mut section = match relation.is_derived {
                true => Section::new("step", &compiler.steps[&relation.name], &target.span),
                false if compiler.steps.contains_key(&relation.name) => {
                    return Err(target.unsupported("INSERT INTO a declared stream that the application also reads")
                        .with_help("create that stream AS one of the queries, and insert the others into it"));
                }
                false => end("sink", &relation, &compiler.places[&relation.name]),
            };
            section.set("from", steps, &target.span);
            compiler.add(section, target)?;
        }
        Ok(())
    }
}

/// Adds the steps of a `CREATE … AS`, the last of which has its name.
pub fn derive(create: &Create, query: &Query, compiler: &mut Compiler) -> Outcome<Relation> {
    check_name(&create.name)?;
    let mut relation = select(query, &create.name, Purpose::Create, compiler)?.relation;
    if relation.is_table != create.is_table {
        let noun = noun(relation.is_table);
        return Err(create
            .name
            .diagnostic(format!("this query makes a {noun}"))
            .with_help(format!("write CREATE {}", noun.to_uppercase())));
    }
    // As in ksqlDB, formats are those of what it reads first.
    let first = find(&compiler.relations, &query.from.name)?;
    let own = |format: &String, part| {
        Some(format.clone()).filter(|it| {
            !["DEBEZIUM", "CUSTOM"].contains(&&**it)
                && encoding(it, part, &relation.part(part == Part::Key)).is_some()
        })
    };
    (relation.key_format, relation.value_format) = (
        own(&first.key_format, Part::Key).unwrap_or("TEXT".into()),
        own(&first.value_format, Part::Value).unwrap_or("JSON".into()),
    );
    let delimiter = first.settings.get("delimiter").cloned();

    let mut properties = Properties::new(&create.properties)?;
    relation.topic =
        properties.take("KAFKA_TOPIC").map_or(create.name.it.clone(), |topic| topic.it);
    properties.formats(&mut relation, ["VALUE_ENCODER", "encode"], compiler.functions)?;
    if let Some(delimiter) = delimiter.filter(|_| relation.value_format == "DELIMITED") {
        relation.settings.entry("delimiter").or_insert(delimiter);
    }
    relation
        .settings
        .extend(properties.number("PARTITIONS")?.map(|count| ("partitions".into(), count)));
    let naming = properties.take("SUBJECT_NAMING").map(|it| it.to_lowercase().replace('_', "-"));
    relation.settings.extend(naming.map(|naming| ("subject-naming".into(), naming.into())));
    if properties.flag("WINDOWED_KEYS")? {
        let size = relation
            .window
            .as_ref()
            .and_then(|it| ["tumbling", "hopping", "keys"].iter().find_map(|kind| it.get(*kind)));
        relation.settings.insert("windowed-keys".into(), size.cloned().unwrap_or("session".into()));
    }
    let [time, layout] = ["TIMESTAMP", "TIMESTAMP_FORMAT"].map(|name| properties.take(name));
    set_time(&mut relation, time, layout)?;
    relation.settings.extend(
        properties.take("TIME_UNIT").map(|unit| ("time-unit".into(), unit.to_lowercase().into())),
    );
    let place = properties.place.clone();
    properties.finish()?;
    settle_formats(&mut relation, &place).map(|()| relation)
}
