//! Compiles an application's SQL file: its streams and tables, and the queries that derive some from others.

use std::path::Path;

use indexmap::IndexMap;
use toml::Value;

use weir_model::diagnostic::{Diagnostic, with_line_feeds};

use super::SqlResult;
use super::ast::{CreateFunction, CreateRelation, Located, Query, Statement};
use super::catalog::{Relation, find_relation};
use super::compiler::{Compiler, sink_section};
use super::declare::{SchemaAccess, declare_function, declare_relation, should_replace};
use super::derive::derive_relation;
use super::draft::Section;
use super::errors::render;
use super::parse::Statements;
use super::query::{QueryPurpose, compile_query};
use super::settings::manifest_setting;
use crate::{Invalid, Manifest};

const MAX_STATEMENTS: usize = 200;

/// An application's name is cut to this length when it comes from a path.
const MAX_APP_NAME_CHARS: usize = 64;

/// The statements of a file, by kind.
#[derive(Default)]
struct Script {
    /// The values of `SET`, by the manifest's name for the setting.
    settings: IndexMap<&'static str, Located<Value>>,
    functions: Vec<CreateFunction>,
    /// The streams and tables, by name.
    creates: IndexMap<String, Located<CreateRelation>>,
    inserts: Vec<Insert>,
}

struct Insert {
    target: Located<String>,
    query: Query,
}

/// Compiles SQL into a manifest, and also returns its streams and tables. `path` labels errors. Unless the SQL
/// sets a name, `path` also names the application: `NAME.sql`, or `NAME/app.sql`.
pub fn compile(
    path: &str,
    text: &str,
    schemas: &mut SchemaAccess,
) -> Result<(Manifest, Vec<Relation>), Invalid> {
    let text = &with_line_feeds(text);
    let render = |diagnostic| render(path, text, diagnostic);
    let script = Script::parse(text).map_err(render)?;
    let name = script
        .settings
        .get("name")
        .and_then(|name| name.as_str())
        .map_or_else(|| app_name_from_path(path), Into::into);
    let mut compiler = Compiler::new(&name, Vec::new(), &script.functions);
    script.compile(text, &mut compiler, schemas).map_err(render)?;
    Ok((compiler.draft.finish(path, text)?, compiler.relations))
}

fn app_name_from_path(path: &str) -> String {
    let path = std::path::absolute(path).unwrap_or_default();
    let folder = path.parent().and_then(Path::file_name);
    let name = path
        .file_stem()
        .filter(|stem| *stem != "app")
        .or(folder)
        .map_or("app".into(), |name| name.to_string_lossy());
    name.chars()
        .take(MAX_APP_NAME_CHARS)
        .map(|c| if c.is_ascii_alphanumeric() || c == '_' { c } else { '-' })
        .collect()
}

impl Script {
    fn parse(text: &str) -> SqlResult<Self> {
        let mut script = Self::default();
        let mut statements = Statements::new(text)?;
        let mut count = 0;
        while let Some(statement) = statements.next(&script.functions)? {
            count += 1;
            if count > MAX_STATEMENTS {
                return Err(statement.diagnostic(format!(
                    "there are over the limit of {MAX_STATEMENTS} statements"
                )));
            }
            script.add(statement)?;
        }
        Ok(script)
    }

    fn add(&mut self, statement: Located<Statement>) -> SqlResult<()> {
        let location = statement.location();
        match statement.inner {
            Statement::Set { name, value } => {
                let (name, setting) = manifest_setting(&name, &value)?;
                self.settings.insert(name, value.with_value(setting));
            }
            Statement::CreateFunction(function) => declare_function(&mut self.functions, function)?,
            Statement::Create(create) => {
                if !self.creates.contains_key(&*create.name)
                    || should_replace(&create.name, create.if_exists)?
                {
                    self.creates.insert(create.name.inner.clone(), location.with_value(create));
                }
            }
            Statement::Insert { target, query } => self.inserts.push(Insert { target, query }),
            Statement::Select(query) => {
                return Err(Located::at(query.span)
                    .diagnostic("this query's rows go nowhere")
                    .with_help("put CREATE STREAM NAME AS before it, or run it in `weir sql`"));
            }
            _ => {
                return Err(location
                    .diagnostic("this statement is for `weir sql`, and not for an application"));
            }
        }
        Ok(())
    }

    fn compile(
        &self,
        text: &str,
        compiler: &mut Compiler,
        schemas: &mut SchemaAccess,
    ) -> SqlResult<()> {
        for (&name, value) in &self.settings {
            match name {
                // The compiler was created with the name.
                "name" => {}
                "start" => compiler.starts_at_end = value.as_str() == Some("latest"),
                "emit" => compiler.emits_per_commit = value.as_str() == Some("per-commit"),
                _ => compiler.draft.top.set_dotted_at(name, value.inner.clone(), &value.span),
            }
        }
        let mut pending = Vec::from_iter(self.creates.values());
        while !pending.is_empty() {
            let create = pending.remove(first_ready(&pending)?);
            let mut relation = match &create.query {
                Some(query) => self.derive_with_sink(create, query, compiler)?,
                None => declare_relation(create, &self.functions, schemas)?,
            };
            relation.statement = text[create.span.clone()].into();
            compiler.property_spans.insert(relation.name.clone(), create.properties.span.clone());
            compiler.relations.push(relation);
            // A declared table gets its store even if no query reads it.
            if create.is_table && create.query.is_none() {
                compiler.read(&create.name)?;
            }
        }
        self.compile_inserts(compiler)?;
        if compiler.draft.is_empty() {
            return Err(Diagnostic::new("there is nothing to run")
                .with_help("add a query, such as CREATE STREAM b AS SELECT * FROM a"));
        }
        Ok(())
    }

    fn inserts_into(&self, name: &str) -> impl Iterator<Item = &Insert> {
        self.inserts.iter().filter(move |insert| insert.target.inner == name)
    }

    /// Adds the steps of a `CREATE … AS SELECT`, and the sink that writes its topic.
    fn derive_with_sink(
        &self,
        create: &CreateRelation,
        query: &Query,
        compiler: &mut Compiler,
    ) -> SqlResult<Relation> {
        let relation = derive_relation(create, query, compiler)?;
        let name = &create.name;
        // If there are inserts, `compile_inserts` adds a step that merges them with the query's own rows.
        let step = if self.inserts_into(name).next().is_some() {
            format!("{}-all", name.inner)
        } else {
            name.inner.clone()
        };
        let mut sink = sink_section(&relation, &create.properties.span);
        sink.set("from", &*step);
        for (setting, value) in &relation.settings {
            if matches!(setting.as_str(), "time" | "time-unit") {
                sink.set(setting, value.clone());
            }
        }
        // Unless the window is in the key, a compacted topic would keep only one window of each key.
        if relation.is_table
            && (relation.window.is_none() || relation.settings.contains_key("windowed-keys"))
        {
            sink.set("compact", true);
        }
        compiler.step_names.insert(name.inner.clone(), step);
        if relation.settings.contains_key("time") {
            compiler.retimestamped.push(name.inner.clone());
        }
        compiler.add(sink, name)?;
        Ok(relation)
    }

    /// Adds the steps of every `INSERT INTO`, and for each target a step or a sink that merges them.
    fn compile_inserts(&self, compiler: &mut Compiler) -> SqlResult<()> {
        let distinct_targets = IndexMap::<_, _>::from_iter(
            self.inserts.iter().map(|insert| (&insert.target.inner, &insert.target)),
        );
        let mut merges = Vec::new();
        for target in distinct_targets.into_values() {
            let relation = find_relation(&compiler.relations, target)?.clone();
            if relation.is_table || relation.is_source {
                let noun = if relation.is_source { "a SOURCE stream" } else { "a table" };
                return Err(target.unsupported(format_args!("INSERT INTO {noun}")));
            }
            let mut steps = Vec::new();
            if relation.is_derived {
                steps.push(relation.name.clone());
            }
            for (number, insert) in (1..).zip(self.inserts_into(target)) {
                let name = target.with_value(format!("{}-insert{number}", target.inner));
                compile_query(&insert.query, &name, QueryPurpose::Insert(&relation), compiler)?;
                steps.push(name.inner);
            }
            merges.push((target, relation, steps));
        }
        // The merges come last, because only then is it known which declared streams the application reads.
        for (target, relation, steps) in merges {
            let mut section = if relation.is_derived {
                Section::new("step", &compiler.step_names[&relation.name], &target.span)
            } else if compiler.step_names.contains_key(&relation.name) {
                return Err(target
                    .unsupported("INSERT INTO a declared stream that the application also reads")
                    .with_help(
                        "create that stream AS one of the queries, and insert the others into it",
                    ));
            } else {
                sink_section(&relation, &compiler.property_spans[&relation.name])
            };
            section.set_at("from", steps, &target.span);
            compiler.add(section, target)?;
        }
        Ok(())
    }
}

/// The index of the first statement that reads no pending relation. `pending` must not be empty.
fn first_ready(pending: &[&Located<CreateRelation>]) -> SqlResult<usize> {
    let is_pending = |name: &str| pending.iter().any(|create| create.name.inner == name);
    let ready = pending.iter().position(|create| {
        create
            .query
            .as_ref()
            .is_none_or(|query| !query.sources().any(|source| is_pending(&source.name)))
    });
    ready.ok_or_else(|| pending[0].name.diagnostic("this reads itself, by way of its query"))
}
