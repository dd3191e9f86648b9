//! The syntax tree of SQL statements. Names that were written without quotes are in upper case.

use std::fmt::Display;
use std::ops::{Deref, Range};

use weir_model::diagnostic::Diagnostic;
use weir_model::expr::terms::{Op, Term};
use weir_model::record::time::Millis;
use weir_model::types::Type;

use crate::JoinKind;

/// A range of bytes in the SQL text.
pub type Span = Range<usize>;

/// A value, and the part of the SQL text that it came from. A `Located<()>` is only a location.
#[derive(Clone, Debug)]
pub struct Located<T> {
    pub inner: T,
    pub span: Span,
}

pub type Expression = Located<Term>;

pub enum Statement {
    Create(CreateRelation),
    CreateFunction(CreateFunction),
    Insert {
        target: Located<String>,
        query: Query,
    },
    Set {
        name: Located<String>,
        value: Located<String>,
    },
    Select(Query),
    Show(Located<String>),
    Describe(Located<String>),
    Explain(Box<Located<Statement>>),
    /// The name of a stream or a table. This occurs only after `EXPLAIN`.
    Name(Located<String>),
    Exit,
}

/// `CREATE STREAM` or `CREATE TABLE`.
pub struct CreateRelation {
    pub name: Located<String>,
    pub is_table: bool,
    /// Whether this is a `CREATE SOURCE …`, into which nothing may be inserted.
    pub is_source: bool,
    pub if_exists: IfExists,
    pub columns: Vec<ColumnDefinition>,
    pub properties: Located<Vec<Property>>,
    pub query: Option<Query>,
}

/// One `NAME = value` of a `WITH (…)`.
#[derive(Clone)]
pub struct Property {
    pub name: Located<String>,
    pub value: Located<String>,
}

/// What a `CREATE` does if its name is already declared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfExists {
    Fail,
    /// `OR REPLACE`.
    Replace,
    /// `IF NOT EXISTS`.
    Keep,
}

pub struct ColumnDefinition {
    pub name: Located<String>,
    pub kind: Type,
    pub is_key: bool,
}

/// `CREATE FUNCTION`, which declares a function that a component exports.
#[derive(Clone, Debug)]
pub struct CreateFunction {
    pub name: Located<String>,
    pub is_aggregate: bool,
    pub if_exists: IfExists,
    /// The types of the parameters, or `None` if the function accepts any arguments.
    pub parameters: Option<Vec<Type>>,
    pub returns: Type,
    pub component: Located<String>,
    /// The function's name in the component.
    pub export: String,
}

pub struct Query {
    /// The span of the word `SELECT`.
    pub span: Span,
    pub items: Vec<SelectItem>,
    pub from: RelationRef,
    pub joins: Vec<Join>,
    pub window: Option<Located<Window>>,
    pub filter: Option<Expression>,
    pub group_by: Vec<Expression>,
    pub partition_by: Vec<Expression>,
    pub having: Option<Expression>,
    pub emit: Option<Located<Emit>>,
    pub limit: Option<Located<u64>>,
}

pub enum SelectItem {
    /// `*`, or `alias.*` with that alias.
    Wildcard(Located<Option<String>>),
    Expression {
        expression: Expression,
        alias: Option<Located<String>>,
    },
}

/// A stream or a table that `FROM` or `JOIN` names.
pub struct RelationRef {
    pub name: Located<String>,
    /// The alias, or the relation's own name if the query gives no alias.
    pub alias: Located<String>,
}

pub struct Join {
    pub kind: Located<JoinKind>,
    /// Whether this is a `RIGHT JOIN`, which runs as a left join with the sides exchanged.
    pub is_right_join: bool,
    /// The relation that follows the word `JOIN`.
    pub with: RelationRef,
    pub within: Option<Located<Within>>,
    pub on: Expression,
}

/// The `WITHIN` clause of a join of two streams.
#[derive(Clone, Copy)]
pub struct Within {
    pub before: Millis,
    pub after: Millis,
    pub grace: Option<Millis>,
}

#[derive(Clone, Copy)]
pub struct Window {
    /// The window's size, or a session's inactivity gap.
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

impl Located<()> {
    pub fn at(span: Span) -> Self {
        Self { inner: (), span }
    }
}

impl<T> Located<T> {
    /// Gives another value the same span.
    pub fn with_value<U>(&self, inner: U) -> Located<U> {
        Located { inner, span: self.span.clone() }
    }

    pub fn location(&self) -> Located<()> {
        self.with_value(())
    }

    pub fn diagnostic(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(message).with_span(&self.span)
    }

    pub fn unsupported(&self, what: impl Display) -> Diagnostic {
        Diagnostic::unsupported(what).with_span(&self.span)
    }
}

impl<T> Deref for Located<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.inner
    }
}

impl Query {
    /// The relations of `FROM` and of each `JOIN`, in order.
    pub fn sources(&self) -> impl Iterator<Item = &RelationRef> {
        [&self.from].into_iter().chain(self.joins.iter().map(|join| &join.with))
    }

    /// The expressions of the select list and of `HAVING`.
    pub fn output_expressions(&self) -> impl Iterator<Item = &Expression> {
        let items = self.items.iter().filter_map(|item| match item {
            SelectItem::Expression { expression, .. } => Some(expression),
            SelectItem::Wildcard(_) => None,
        });
        items.chain(&self.having)
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Expression> {
        let keys = self.group_by.iter().chain(&self.partition_by);
        self.output_expressions()
            .chain(&self.filter)
            .chain(keys)
            .chain(self.joins.iter().map(|join| &join.on))
    }

    /// Whether the query aggregates, which it does if it has a `GROUP BY` or calls an aggregate function.
    pub fn is_grouped(&self) -> bool {
        let is_aggregate = |term: &Term| matches!(term, Term::Aggregate(_));
        !self.group_by.is_empty()
            || self.output_expressions().any(|term| contains(term, &is_aggregate))
    }
}

/// Whether `predicate` holds for a term, or for any term inside it.
pub fn contains(term: &Term, predicate: &impl Fn(&Term) -> bool) -> bool {
    if predicate(term) {
        return true;
    }
    match term {
        Term::Field(object, _) => contains(object, predicate),
        Term::Apply(_, args) => args.iter().any(|arg| contains(arg, predicate)),
        Term::Aggregate(call) => {
            let mut parts = call.values.iter().chain(&call.payload).chain(&call.filter);
            parts.any(|part| contains(part, predicate))
        }
        _ => false,
    }
}

/// The operands of an `AND`, or else the condition itself.
pub fn conjuncts(condition: &Term) -> &[Term] {
    match condition {
        Term::Apply(Op::And, operands) => operands,
        _ => std::slice::from_ref(condition),
    }
}

/// The two sides of a term that is `a = b`.
pub fn as_equality(term: &Term) -> Option<[&Term; 2]> {
    match term {
        Term::Apply(Op::Compare(comparison), args)
            if comparison.symbol == "="
                && let [left, right] = &args[..] =>
        {
            Some([left, right])
        }
        _ => None,
    }
}

/// Whether a term is `alias.column`.
pub fn is_qualified_column(term: &Term, alias: &str, column: &str) -> bool {
    let Term::Field(object, name) = term else { return false };
    name == column && matches!(&**object, Term::Column(qualifier) if qualifier == alias)
}
