//! What `weir sql` makes of each statement. A query becomes an application of its own, which the
//! shell runs on what the server lets it read.

use weir_model::expr::terms::{Op, Term};
use weir_model::expr::{Value, function_names};
use weir_model::types::{Columns, SqlName, Type};

use super::Outcome;
use super::ast::{At, Function, Query, Statement};
use super::catalog::Relation;
use super::compiler::{Compiler, add_function, find, replaces, show};
use super::declare::{Surroundings, declare};
use super::draft::Section;
use super::parse::Statements;
use super::query::{Purpose, Selected, is_grouped, select};
use super::script::{derive, setting};
use crate::{Invalid, Manifest};

/// What errors call the text.
const PATH: &str = "query";

/// The topic that a query's rows go to.
const RESULTS: &str = "results-of-the-query";

#[derive(Default)]
pub struct Session {
    /// Those that the server's applications have, and those that have been declared here.
    pub relations: Vec<Relation>,
    functions: Vec<Function>,
    starts_at_end: bool,
    skips_errors: bool,
}

pub enum Reply {
    Done(String),
    Rows(Vec<&'static str>, Vec<Vec<String>>),
    Description(Box<Relation>, Vec<&'static str>, Vec<Vec<String>>),
    Topics,
    Run(Box<(Prepared, Manifest)>),
    Plan(Box<Manifest>),
    /// Of this application on the server.
    DeployedPlan(String),
    Exit,
}

pub struct Prepared {
    /// Those to show.
    pub columns: Columns,
    /// A row takes the place of the last with its key and window.
    pub updates: bool,
    /// It goes on past what is there now.
    pub is_push: bool,
    pub starts_at_end: bool,
    pub limit: Option<u64>,
    /// Its one source is filled from this, and not from the topic.
    pub lookup: Option<Lookup>,
}

pub struct Lookup {
    pub app: String,
    pub store: String,
    pub key: Option<String>,
}

impl Session {
    pub fn read(text: &str) -> Result<Statements<'_>, Invalid> {
        Statements::new(text).map_err(|diagnostic| show(PATH, text, diagnostic))
    }

    /// Takes the next of the statements that were read from `text`, if there is one.
    pub fn answer(
        &mut self,
        text: &str,
        statements: &mut Statements,
        around: &mut Surroundings,
    ) -> Result<Option<Reply>, Invalid> {
        let show = |diagnostic| show(PATH, text, diagnostic);
        let Some(statement) = statements.next(&self.functions).map_err(show)? else {
            return Ok(None);
        };
        Ok(Some(match &statement.it {
            Statement::Select(query) => Reply::Run(self.prepare(text, query)?.into()),
            Statement::Explain(inner) => match &inner.it {
                Statement::Select(query) => Reply::Plan(self.prepare(text, query)?.1.into()),
                Statement::Create(create) if let Some(query) = &create.query => {
                    let mut compiler = Compiler::new(PATH, self.relations.clone(), &self.functions);
                    derive(create, query, &mut compiler).map_err(show)?;
                    Reply::Plan(compiler.draft.finish(PATH, text)?.into())
                }
                Statement::Named(name) => {
                    let app = find(&self.relations, name).map_err(show)?.app.clone();
                    Reply::DeployedPlan(
                        app.ok_or_else(|| show(name.diagnostic("no application has this")))?,
                    )
                }
                _ => {
                    return Err(show(
                        inner.diagnostic(
                            "EXPLAIN takes a query, or the name of a stream or a table",
                        ),
                    ));
                }
            },
            _ => self.obey(text, statement, around).map_err(show)?,
        }))
    }

    fn obey(
        &mut self,
        text: &str,
        statement: At<Statement>,
        around: &mut Surroundings,
    ) -> Outcome<Reply> {
        let place = statement.with(());
        Ok(match statement.it {
            Statement::Create(create) if create.query.is_none() => {
                let is_own = |it: &Relation| it.app.is_none() && it.name == create.name.it;
                if !self.relations.iter().any(is_own) || replaces(&create.name, create.if_exists)? {
                    let mut relation = Relation {
                        statement: text[place.span].into(),
                        ..declare(&create, &self.functions, around)?
                    };
                    relation.settings.remove("partitions");
                    self.relations.retain(|it| !is_own(it));
                    self.relations.push(relation);
                }
                Reply::Done(format!("{} is declared for this shell alone", create.name.it))
            }
            Statement::Function(function) => {
                let done = format!("{} is declared for this shell alone", function.name.it);
                add_function(&mut self.functions, function).map(|()| Reply::Done(done))?
            }
            Statement::Set { name, value } => {
                match setting(&name, &value)
                    .map(|(name, value)| (name, value.as_str().map(String::from)))?
                {
                    ("start", start) => self.starts_at_end = start.as_deref() == Some("latest"),
                    ("on-error", Some(policy)) if matches!(&*policy, "skip" | "stop") => {
                        self.skips_errors = policy == "skip"
                    }
                    _ => {
                        return Err(name.unsupported("this setting, in a shell,").with_help(
                            "there are 'auto.offset.reset', and 'on-error' = 'skip' or 'stop'",
                        ));
                    }
                }
                Reply::Done(format!("'{}' is '{}'", name.it, value.it))
            }
            Statement::Show(what) => self.list(&what)?,
            Statement::Describe(name) => {
                let relation = find(&self.relations, &name)?;
                let role = if relation.is_table { "primary key" } else { "key" };
                let rows = relation.columns.iter().map(|it| {
                    vec![
                        SqlName(&it.name).to_string(),
                        it.kind.to_string(),
                        if it.is_key { role } else { "" }.into(),
                    ]
                });
                Reply::Description(
                    relation.clone().into(),
                    vec!["COLUMN", "TYPE", "KEY"],
                    rows.collect(),
                )
            }
            Statement::Exit => Reply::Exit,
            _ => {
                return Err(place
                    .unsupported("a query that goes on after the shell has ended")
                    .with_help("put it in a .sql file, and `weir deploy` that"));
            }
        })
    }

    fn list(&self, what: &At<String>) -> Outcome<Reply> {
        let app = |it: &Relation| it.app.clone().unwrap_or_default();
        let of = |is_table| {
            let all = self.relations.iter().filter(|it| it.is_table == is_table);
            let row = |it: &Relation| {
                vec![
                    it.name.clone(),
                    it.topic.clone(),
                    it.key_format.clone(),
                    it.value_format.clone(),
                    it.window.is_some().to_string(),
                    app(it),
                ]
            };
            Reply::Rows(
                vec!["NAME", "TOPIC", "KEY FORMAT", "VALUE FORMAT", "WINDOWED", "APP"],
                all.map(row).collect(),
            )
        };
        Ok(match &*what.it {
            "STREAMS" => of(false),
            "TABLES" => of(true),
            "TOPICS" => Reply::Topics,
            "QUERIES" => {
                let row = |it: &Relation| {
                    vec![
                        it.name.clone(),
                        app(it),
                        Vec::from_iter(it.statement.split_whitespace()).join(" "),
                    ]
                };
                Reply::Rows(
                    vec!["NAME", "APP", "STATEMENT"],
                    self.relations.iter().filter(|it| it.is_derived).map(row).collect(),
                )
            }
            "FUNCTIONS" => {
                let names = function_names().chain(["explode", "as_value"]).map(str::to_uppercase);
                let names = std::collections::BTreeSet::from_iter(
                    names.chain(self.functions.iter().map(|it| it.name.it.clone())),
                );
                Reply::Rows(vec!["NAME"], names.into_iter().map(|name| vec![name]).collect())
            }
            other => {
                return Err(what
                    .unsupported(format_args!("SHOW {other}"))
                    .with_help("there are STREAMS, TABLES, QUERIES, TOPICS and FUNCTIONS"));
            }
        })
    }

    fn prepare(&self, text: &str, query: &Query) -> Result<(Prepared, Manifest), Invalid> {
        let mut compiler = Compiler::new(PATH, self.relations.clone(), &self.functions);
        if self.skips_errors {
            compiler.draft.top.put("on-error", "skip");
        }
        let (lookup, Selected { relation, shown }) =
            transient(query, &mut compiler).map_err(|diagnostic| show(PATH, text, diagnostic))?;
        let is_push = query.emit.is_some();
        let prepared = Prepared {
            columns: relation
                .columns
                .into_iter()
                .take(shown)
                .map(|it| (it.name, it.kind))
                .collect(),
            updates: relation.is_table,
            is_push,
            starts_at_end: self.starts_at_end && is_push,
            limit: query.limit.as_ref().map(|limit| limit.it),
            lookup,
        };
        Ok((prepared, compiler.draft.finish(PATH, text)?))
    }
}

fn transient(query: &Query, compiler: &mut Compiler) -> Outcome<(Option<Lookup>, Selected)> {
    let (first, mut lookup) = (find(&compiler.relations, &query.from.name)?.clone(), None);
    if let Some(app) = first
        .app
        .clone()
        .filter(|_| first.is_stored && query.emit.is_none() && query.joins.is_empty())
    {
        lookup = Some(Lookup { app, store: first.name.clone(), key: sought(query, &first) });
        // Rows come from the store whole, each once.
        let mut rows =
            Relation { is_table: false, settings: Default::default(), app: None, ..first };
        rows.columns.iter_mut().for_each(|column| column.is_key = false);
        compiler.relations = vec![rows];
    }
    for source in query.sources() {
        let relation = find(&compiler.relations, &source.name)?;
        if relation.app.is_some() && relation.settings.contains_key("component") {
            return Err(source
                .name
                .unsupported("reading a topic that a deployed component decodes or encodes")
                .with_help("declare it in this shell, with a CREATE FUNCTION of your own"));
        } else if relation.is_table
            && relation.window.is_some()
            && (is_grouped(query) || !query.joins.is_empty())
        {
            return Err(source
                .name
                .unsupported("grouping or joining a windowed table's topic")
                .with_help("put the query in the application"));
        }
    }
    let name = At { it: "results".to_owned(), span: query.span.clone() };
    let selected = select(query, &name, Purpose::Show, compiler)?;
    let mut sink = Section::new("sink", &name, &name.span);
    sink.put("from", &*name.it);
    sink.put("topic", RESULTS);
    compiler.add(sink, &name).map(|()| (lookup, selected))
}

/// The one key that a query's `WHERE` leaves.
fn sought(query: &Query, table: &Relation) -> Option<String> {
    let ([(key, kind)], filter) = (&table.part(true)[..], &query.filter.as_ref()?.it) else {
        return None;
    };
    let is_key = |term: &Term| match term {
        Term::Column(name) => name == key,
        Term::Field(of, name) => {
            name == key && matches!(&**of, Term::Column(it) if *it == query.from.alias.it)
        }
        _ => false,
    };
    let conditions = if let Term::Apply(Op::And, all) = filter {
        &all[..]
    } else {
        std::slice::from_ref(filter)
    };
    conditions.iter().find_map(|condition| {
        let Term::Apply(op, args) = condition else { return None };
        let other = args
            .iter()
            .find(|arg| !is_key(arg))
            .filter(|_| op.to_string() == "=" && args.iter().any(is_key))?;
        match (other, kind) {
            (Term::Literal(Value::Text(text)), Type::Text) => Some(text.to_string()),
            (Term::Literal(Value::Int(number)), Type::Int | Type::BigInt) => {
                Some(number.to_string())
            }
            _ => None,
        }
    })
}
