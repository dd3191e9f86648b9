//! Statements as they are written. Names that had no quotes are in upper case.

use std::fmt::Display;
use std::ops::{Deref, Range};

use weir_model::diagnostic::Diagnostic;
use weir_model::expr::terms::Term;
use weir_model::record::time::Millis;
use weir_model::types::Type;

use crate::JoinKind;

/// Bytes of the text.
pub type Span = Range<usize>;

#[derive(Clone, Debug)]
pub struct At<T> {
    pub it: T,
    pub span: Span,
}

pub type Expression = At<Term>;

pub enum Statement {
    Create(Create),
    Function(Function),
    Insert {
        target: At<String>,
        query: Query,
    },
    Set {
        name: At<String>,
        value: At<String>,
    },
    Select(Query),
    Show(At<String>),
    Describe(At<String>),
    Explain(Box<At<Statement>>),
    /// What follows `EXPLAIN`, if that is only a name.
    Named(At<String>),
    Exit,
}

pub struct Create {
    pub name: At<String>,
    pub is_table: bool,
    /// Nothing may be inserted into it.
    pub is_source: bool,
    pub if_exists: IfExists,
    pub columns: Vec<Definition>,
    pub properties: At<Vec<[At<String>; 2]>>,
    pub query: Option<Query>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfExists {
    Fail,
    Replace,
    Keep,
}

pub struct Definition {
    pub name: At<String>,
    pub kind: Type,
    pub is_key: bool,
}

#[derive(Clone, Debug)]
pub struct Function {
    pub name: At<String>,
    pub is_aggregate: bool,
    pub if_exists: IfExists,
    /// None if it takes any.
    pub takes: Option<Vec<Type>>,
    pub returns: Type,
    pub component: At<String>,
    /// Its name in the component.
    pub export: String,
}

pub struct Query {
    /// Of the word `SELECT`.
    pub span: Span,
    pub items: Vec<Item>,
    pub from: Source,
    pub joins: Vec<Join>,
    pub window: Option<At<Window>>,
    pub filter: Option<Expression>,
    pub group_by: Vec<Expression>,
    pub partition_by: Vec<Expression>,
    pub having: Option<Expression>,
    pub emit: Option<At<Emit>>,
    pub limit: Option<At<u64>>,
}

pub enum Item {
    /// `*`, or one source's.
    All(At<Option<String>>),
    One {
        expression: Expression,
        alias: Option<At<String>>,
    },
}

pub struct Source {
    pub name: At<String>,
    /// Its name, if it has no other.
    pub alias: At<String>,
}

pub struct Join {
    pub kind: At<JoinKind>,
    /// A `RIGHT JOIN`, which is a left one with the sides exchanged.
    pub is_mirrored: bool,
    pub with: Source,
    pub within: Option<At<Within>>,
    pub on: Expression,
}

#[derive(Clone, Copy)]
pub struct Within {
    pub before: Millis,
    pub after: Millis,
    pub grace: Option<Millis>,
}

#[derive(Clone, Copy)]
pub struct Window {
    /// Or a session's gap.
    pub size: Millis,
    pub advance: Option<Millis>,
    pub is_session: bool,
    pub grace: Option<Millis>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Emit {
    Changes,
    Final,
}

impl<T> At<T> {
    pub fn with<U>(&self, it: U) -> At<U> {
        At { it, span: self.span.clone() }
    }

    pub fn diagnostic(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(message).with_span(&self.span)
    }

    pub fn unsupported(&self, what: impl Display) -> Diagnostic {
        Diagnostic::unsupported(what).with_span(&self.span)
    }
}

impl<T> Deref for At<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.it
    }
}

impl Query {
    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        [&self.from].into_iter().chain(self.joins.iter().map(|join| &join.with))
    }

    /// Those of the items and of `HAVING`.
    pub fn results(&self) -> impl Iterator<Item = &Expression> {
        let items = self.items.iter().filter_map(|item| match item {
            Item::One { expression, .. } => Some(expression),
            Item::All(_) => None,
        });
        items.chain(&self.having)
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Expression> {
        let keys = self.group_by.iter().chain(&self.partition_by);
        self.results().chain(&self.filter).chain(keys).chain(self.joins.iter().map(|join| &join.on))
    }
}

/// Whether a term, or any within it, is of some kind.
pub fn has(term: &Term, is_it: &impl Fn(&Term) -> bool) -> bool {
    is_it(term)
        || match term {
            Term::Field(object, _) => has(object, is_it),
            Term::Apply(_, args) => args.iter().any(|arg| has(arg, is_it)),
            Term::Aggregate(call) => call
                .values
                .iter()
                .chain(&call.payload)
                .chain(&call.filter)
                .any(|arg| has(arg, is_it)),
            _ => false,
        }
}
