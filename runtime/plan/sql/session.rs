//! Runs the statements of the `weir sql` shell. A query compiles to an application of its own, which the shell
//! runs on the records that the server lets it read.

use std::collections::BTreeSet;

use weir_model::codec::RecordPart;
use weir_model::expr::terms::Term;
use weir_model::expr::{Value, function_names};
use weir_model::types::{Columns, SqlName, Type};

use super::SqlResult;
use super::ast::{
    CreateFunction, CreateRelation, Located, Query, Statement, as_equality, conjuncts,
    is_qualified_column,
};
use super::catalog::{Relation, find_relation};
use super::compiler::Compiler;
use super::declare::{SchemaAccess, declare_function, declare_relation, should_replace};
use super::derive::derive_relation;
use super::draft::Section;
use super::errors::render;
use super::parse::Statements;
use super::query::{CompiledQuery, QueryPurpose, compile_query};
use super::settings::manifest_setting;
use super::typing::SQL_ONLY_FUNCTIONS;
use crate::{Invalid, Manifest};

/// The name of a query's application, which also stands for a file's path in errors.
const QUERY_NAME: &str = "query";

/// The topic that a query's rows go to.
const RESULTS_TOPIC: &str = "results-of-the-query";

/// What a shell remembers from one statement to the next.
#[derive(Default)]
pub struct Session {
    /// The relations of the server's applications, and those declared in this shell.
    pub relations: Vec<Relation>,
    functions: Vec<CreateFunction>,
    starts_at_end: bool,
    skips_errors: bool,
}

/// What the shell must do in response to a statement.
pub enum Reply {
    /// Print this confirmation.
    Done(String),
    /// Print a table with this header and these rows.
    Rows(Vec<&'static str>, Vec<Vec<String>>),
    /// Describe a relation, with a header and a row for each of its columns.
    Description(Box<Relation>, Vec<&'static str>, Vec<Vec<String>>),
    /// List the server's topics.
    Topics,
    /// Run a query.
    Run(Box<(PreparedQuery, Manifest)>),
    /// Print the plan of this manifest.
    Plan(Box<Manifest>),
    /// Print the plan of the deployed application with this name.
    DeployedPlan(String),
    Exit,
}

/// What the shell needs, beside the manifest, to run a query.
pub struct PreparedQuery {
    /// The columns to show.
    pub columns: Columns,
    /// Whether the result is a table, in which a row replaces the previous row with the same key and window.
    pub updates: bool,
    /// Whether this is a push query, which goes on past the topics' current end offsets.
    pub is_push: bool,
    /// Whether streams are read from their end offsets.
    pub starts_at_end: bool,
    pub limit: Option<u64>,
    /// If set, the query's only source is filled from this store, and not from its topic.
    pub lookup: Option<StoreLookup>,
}

/// A read of a deployed application's store, which answers a pull query.
pub struct StoreLookup {
    pub app: String,
    pub store: String,
    /// The only key that can match, or `None` to scan the whole store.
    pub key: Option<String>,
}

impl Session {
    /// Splits `text` into tokens, from which [`Self::execute_next`] parses one statement at a time.
    pub fn tokenize(text: &str) -> Result<Statements<'_>, Invalid> {
        Statements::new(text).map_err(|diagnostic| render(QUERY_NAME, text, diagnostic))
    }

    /// Executes the next of the `statements` of `text`. Returns `None` if there are no more.
    pub fn execute_next(
        &mut self,
        text: &str,
        statements: &mut Statements,
        schemas: &mut SchemaAccess,
    ) -> Result<Option<Reply>, Invalid> {
        let render = |diagnostic| render(QUERY_NAME, text, diagnostic);
        let Some(statement) = statements.next(&self.functions).map_err(render)? else {
            return Ok(None);
        };
        Ok(Some(match &statement.inner {
            Statement::Select(query) => Reply::Run(self.prepare(text, query)?.into()),
            Statement::Explain(explained) => self.explain(text, explained)?,
            _ => self.execute_command(text, statement, schemas).map_err(render)?,
        }))
    }

    fn explain(&self, text: &str, statement: &Located<Statement>) -> Result<Reply, Invalid> {
        let render = |diagnostic| render(QUERY_NAME, text, diagnostic);
        match &statement.inner {
            Statement::Select(query) => {
                let (_, manifest) = self.prepare(text, query)?;
                Ok(Reply::Plan(manifest.into()))
            }
            Statement::Create(create) if let Some(query) = &create.query => {
                let mut compiler =
                    Compiler::new(QUERY_NAME, self.relations.clone(), &self.functions);
                derive_relation(create, query, &mut compiler).map_err(render)?;
                Ok(Reply::Plan(compiler.draft.finish(QUERY_NAME, text)?.into()))
            }
            Statement::Name(name) => {
                match &find_relation(&self.relations, name).map_err(render)?.app {
                    Some(app) => Ok(Reply::DeployedPlan(app.clone())),
                    None => Err(render(name.diagnostic("no application has this"))),
                }
            }
            _ => Err(render(
                statement.diagnostic("EXPLAIN takes a query, or the name of a stream or a table"),
            )),
        }
    }

    /// Executes a statement that needs no manifest.
    fn execute_command(
        &mut self,
        text: &str,
        statement: Located<Statement>,
        schemas: &mut SchemaAccess,
    ) -> SqlResult<Reply> {
        let location = statement.location();
        Ok(match statement.inner {
            Statement::Create(create) if create.query.is_none() => {
                self.declare(&create, &text[location.span], schemas)?;
                Reply::Done(format!("{} is declared for this shell alone", create.name.inner))
            }
            Statement::CreateFunction(function) => {
                let done = format!("{} is declared for this shell alone", function.name.inner);
                declare_function(&mut self.functions, function)?;
                Reply::Done(done)
            }
            Statement::Set { name, value } => {
                self.set(&name, &value)?;
                Reply::Done(format!("'{}' is '{}'", name.inner, value.inner))
            }
            Statement::Show(what) => self.show(&what)?,
            Statement::Describe(name) => describe(find_relation(&self.relations, &name)?),
            Statement::Exit => Reply::Exit,
            _ => {
                return Err(location
                    .unsupported("a query that goes on after the shell has ended")
                    .with_help("put it in a .sql file, and `weir deploy` that"));
            }
        })
    }

    /// Declares a stream or a table for this shell. `statement` is the SQL of `create`.
    fn declare(
        &mut self,
        create: &CreateRelation,
        statement: &str,
        schemas: &mut SchemaAccess,
    ) -> SqlResult<()> {
        let is_earlier =
            |relation: &Relation| relation.app.is_none() && relation.name == create.name.inner;
        if self.relations.iter().any(is_earlier) && !should_replace(&create.name, create.if_exists)?
        {
            return Ok(());
        }
        let mut relation = declare_relation(create, &self.functions, schemas)?;
        relation.statement = statement.into();
        // A shell only reads topics, and never creates one.
        relation.settings.remove("partitions");
        self.relations.retain(|relation| !is_earlier(relation));
        self.relations.push(relation);
        Ok(())
    }

    fn set(&mut self, name: &Located<String>, value: &Located<String>) -> SqlResult<()> {
        let (setting, value) = manifest_setting(name, value)?;
        match (setting, value.as_str()) {
            ("start", start) => self.starts_at_end = start == Some("latest"),
            ("on-error", Some(policy @ ("skip" | "stop"))) => self.skips_errors = policy == "skip",
            _ => {
                return Err(name.unsupported("this setting, in a shell,").with_help(
                    "there are 'auto.offset.reset', and 'on-error' = 'skip' or 'stop'",
                ));
            }
        }
        Ok(())
    }

    fn show(&self, what: &Located<String>) -> SqlResult<Reply> {
        match what.as_str() {
            "STREAMS" => Ok(self.show_relations(false)),
            "TABLES" => Ok(self.show_relations(true)),
            "TOPICS" => Ok(Reply::Topics),
            "QUERIES" => Ok(self.show_queries()),
            "FUNCTIONS" => Ok(self.show_functions()),
            other => Err(what
                .unsupported(format_args!("SHOW {other}"))
                .with_help("there are STREAMS, TABLES, QUERIES, TOPICS and FUNCTIONS")),
        }
    }

    fn show_relations(&self, is_table: bool) -> Reply {
        let relations = self.relations.iter().filter(|relation| relation.is_table == is_table);
        let rows = relations.map(|relation| {
            vec![
                relation.name.clone(),
                relation.topic.clone(),
                relation.key_format.clone(),
                relation.value_format.clone(),
                relation.window.is_some().to_string(),
                relation.app.clone().unwrap_or_default(),
            ]
        });
        Reply::Rows(
            vec!["NAME", "TOPIC", "KEY FORMAT", "VALUE FORMAT", "WINDOWED", "APP"],
            rows.collect(),
        )
    }

    fn show_queries(&self) -> Reply {
        let derived = self.relations.iter().filter(|relation| relation.is_derived);
        let rows = derived.map(|relation| {
            let on_one_line = Vec::from_iter(relation.statement.split_whitespace()).join(" ");
            vec![relation.name.clone(), relation.app.clone().unwrap_or_default(), on_one_line]
        });
        Reply::Rows(vec!["NAME", "APP", "STATEMENT"], rows.collect())
    }

    fn show_functions(&self) -> Reply {
        let builtins = function_names().chain(SQL_ONLY_FUNCTIONS).map(str::to_uppercase);
        let declared = self.functions.iter().map(|function| function.name.inner.clone());
        let names = BTreeSet::from_iter(builtins.chain(declared));
        Reply::Rows(vec!["NAME"], names.into_iter().map(|name| vec![name]).collect())
    }

    fn prepare(&self, text: &str, query: &Query) -> Result<(PreparedQuery, Manifest), Invalid> {
        let render = |diagnostic| render(QUERY_NAME, text, diagnostic);
        let mut compiler = Compiler::new(QUERY_NAME, self.relations.clone(), &self.functions);
        if self.skips_errors {
            compiler.draft.top.set("on-error", "skip");
        }
        let lookup = use_store(query, &mut compiler).map_err(render)?;
        let CompiledQuery { relation, selected_count } =
            compile_transient(query, &mut compiler).map_err(render)?;
        let selected = relation.columns.into_iter().take(selected_count);
        let is_push = query.emit.is_some();
        let prepared = PreparedQuery {
            columns: selected.map(|column| (column.name, column.kind)).collect(),
            updates: relation.is_table,
            is_push,
            starts_at_end: self.starts_at_end && is_push,
            limit: query.limit.as_ref().map(|limit| limit.inner),
            lookup,
        };
        Ok((prepared, compiler.draft.finish(QUERY_NAME, text)?))
    }
}

fn describe(relation: &Relation) -> Reply {
    let key_label = if relation.is_table { "primary key" } else { "key" };
    let rows = relation.columns.iter().map(|column| {
        let key = if column.is_key { key_label } else { "" };
        vec![SqlName(&column.name).to_string(), column.kind.to_string(), key.into()]
    });
    Reply::Description(relation.clone().into(), vec!["COLUMN", "TYPE", "KEY"], rows.collect())
}

/// Decides whether a deployed store can answer the query, which it can for a pull query with no join. If so,
/// the compiler's relations are replaced with a stream of the store's rows.
fn use_store(query: &Query, compiler: &mut Compiler) -> SqlResult<Option<StoreLookup>> {
    let from = find_relation(&compiler.relations, &query.from.name)?;
    let Some(app) = &from.app else { return Ok(None) };
    if !from.is_stored || query.emit.is_some() || !query.joins.is_empty() {
        return Ok(None);
    }
    let lookup =
        StoreLookup { app: app.clone(), store: from.name.clone(), key: point_key(query, from) };
    // The store gives each row once, with the key's columns in the value.
    let mut rows =
        Relation { is_table: false, settings: Default::default(), app: None, ..from.clone() };
    for column in &mut rows.columns {
        column.is_key = false;
    }
    compiler.relations = vec![rows];
    Ok(Some(lookup))
}

/// Adds the steps of a shell's query, and a sink to [`RESULTS_TOPIC`].
fn compile_transient(query: &Query, compiler: &mut Compiler) -> SqlResult<CompiledQuery> {
    for source in query.sources() {
        let relation = find_relation(&compiler.relations, &source.name)?;
        if relation.app.is_some() && relation.settings.contains_key("component") {
            return Err(source
                .name
                .unsupported("reading a topic that a deployed component decodes or encodes")
                .with_help("declare it in this shell, with a CREATE FUNCTION of your own"));
        }
        if relation.is_table
            && relation.window.is_some()
            && (query.is_grouped() || !query.joins.is_empty())
        {
            return Err(source
                .name
                .unsupported("grouping or joining a windowed table's topic")
                .with_help("put the query in the application"));
        }
    }
    let name = Located { inner: "results".to_owned(), span: query.span.clone() };
    let compiled = compile_query(query, &name, QueryPurpose::Transient, compiler)?;
    let mut sink = Section::new("sink", &name, &name.span);
    sink.set("from", &*name.inner);
    sink.set("topic", RESULTS_TOPIC);
    compiler.add(sink, &name)?;
    Ok(compiled)
}

/// The only key that the query can match, if `table` has one key column and `WHERE` equates it with a literal.
fn point_key(query: &Query, table: &Relation) -> Option<String> {
    let filter = query.filter.as_ref()?;
    let key_columns = table.columns_of(RecordPart::Key);
    let [(key_name, key_type)] = &key_columns[..] else { return None };
    let is_key = |term: &Term| match term {
        Term::Column(name) => name == key_name,
        _ => is_qualified_column(term, &query.from.alias, key_name),
    };
    conjuncts(filter).iter().find_map(|condition| {
        let other = match as_equality(condition)? {
            [left, right] if is_key(left) => right,
            [left, right] if is_key(right) => left,
            _ => return None,
        };
        match (other, key_type) {
            (Term::Literal(Value::Text(text)), Type::Text) => Some(text.to_string()),
            (Term::Literal(Value::Int(number)), Type::Int | Type::BigInt) => {
                Some(number.to_string())
            }
            _ => None,
        }
    })
}
