//! The columns that a query's expressions can name.

use toml::Table;

use weir_model::diagnostic::{Diagnostic, suggest_field};
use weir_model::expr::terms::Term;
use weir_model::fields::FieldName;
use weir_model::types::Type;

use super::types::Typed;
use crate::sql::SqlResult;
use crate::sql::catalog::Relation;

/// The words that must be quoted to name a column in a manifest's expression.
const KEYWORDS: [&str; 7] =
    ["DISTINCT", "ALL", "ROWKEY", "ROWTIME", "ROWVALUE", "ARRAY", "INTERVAL"];

/// The rows that a query reads at some point: those of one source or step.
#[derive(Clone)]
pub struct Scope {
    /// The name of the source, table or step that produces the rows.
    pub step: String,
    pub is_table: bool,
    pub window: Option<Table>,
    pub is_final: bool,
    pub columns: Vec<ScopeColumn>,
    /// For each column of the key, the terms that are equal to it. The first of those is never null for lack
    /// of a match in an outer join.
    pub keys: Vec<Vec<Term>>,
}

#[derive(Clone)]
pub struct ScopeColumn {
    /// The alias of the column's relation, or `None` for a join's key that is not a column of either side.
    pub source: Option<String>,
    pub name: String,
    pub kind: Type,
    /// The manifest expression that reads the column.
    pub text: String,
}

/// A column's name in a manifest's syntax, with quotes if it needs them.
pub fn column_text(name: &str) -> String {
    let is_keyword = KEYWORDS.iter().any(|word| word.eq_ignore_ascii_case(name));
    if is_keyword { format!("\"{name}\"") } else { FieldName(name).to_string() }
}

/// A text literal in a manifest's syntax.
pub fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// The manifest expression that reads a record's key, which is text, as a value of the type `kind`.
pub fn key_text(kind: &Type) -> Option<String> {
    Some(match kind {
        Type::Text | Type::Bytes => "ROWKEY".into(),
        Type::Int | Type::BigInt | Type::Timestamp(3) | Type::Time(3) | Type::Date => {
            "CAST(ROWKEY AS BIGINT)".into()
        }
        Type::Timestamp(_) | Type::Time(_) => "CAST(ROWKEY AS DECIMAL)".into(),
        Type::Boolean | Type::Double | Type::Decimal(..) => format!("CAST(ROWKEY AS {kind})"),
        Type::Any | Type::Array(_) | Type::Map(_) | Type::Struct(_) => return None,
    })
}

impl ScopeColumn {
    pub fn term(&self) -> Term {
        match &self.source {
            Some(source) => Term::Field(Term::Column(source.clone()).into(), self.name.clone()),
            None => Term::Column(self.name.clone()),
        }
    }

    pub fn typed(&self) -> Typed {
        Typed::in_row(self.text.clone(), self.kind.clone())
    }
}

impl Scope {
    pub fn of(relation: &Relation, step: String, alias: &str) -> Self {
        let columns = Vec::from_iter(relation.columns.iter().map(|column| ScopeColumn {
            source: Some(alias.to_owned()),
            name: column.name.clone(),
            kind: column.kind.clone(),
            text: column_text(&column.name),
        }));
        let keys = columns.iter().zip(&relation.columns).filter(|(_, declared)| declared.is_key);
        let keys = keys.map(|(column, _)| vec![column.term()]).collect();
        Self {
            step,
            is_table: relation.is_table,
            window: relation.window.clone(),
            is_final: relation.is_final,
            columns,
            keys,
        }
    }

    pub fn has_source(&self, alias: &str) -> bool {
        self.columns.iter().any(|column| column.source.as_deref() == Some(alias))
    }

    pub fn is_joined(&self) -> bool {
        self.columns.iter().any(|column| column.source != self.columns[0].source)
    }

    pub fn named<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a ScopeColumn> {
        self.columns.iter().filter(move |column| column.name == name)
    }

    /// If a term names a column, returns the alias that qualifies it, if any, and the column's name. `a.b` is
    /// not a column's name when it is a field of the column `a`.
    pub fn as_column_name<'t>(&self, term: &'t Term) -> Option<(Option<&'t str>, &'t str)> {
        match term {
            Term::Column(name) => Some((None, name)),
            Term::RowKey => Some((None, "ROWKEY")),
            Term::Field(object, name)
                if let Term::Column(source) = &**object
                    && self.has_source(source) =>
            {
                let has_column =
                    self.named(name).any(|column| column.source.as_ref() == Some(source));
                (has_column || self.named(source).next().is_none()).then_some((Some(source), name))
            }
            _ => None,
        }
    }

    /// Finds a column by name, in one source or in all. Fails if several columns match.
    pub fn find(&self, source: Option<&str>, name: &str) -> SqlResult<Option<&ScopeColumn>> {
        let found = self.columns.iter().filter(|column| {
            column.name == name && (source.is_none() || column.source.as_deref() == source)
        });
        match Vec::from_iter(found)[..] {
            [one, other, ..] => Err(Diagnostic::new(format!("`{name}` is ambiguous"))
                .with_help(format!("write {} or {}", one.term(), other.term()))),
            [only] => Ok(Some(only)),
            [] => Ok(None),
        }
    }

    pub fn unknown_column(&self, source: Option<&str>, name: &str) -> Diagnostic {
        let known = self
            .columns
            .iter()
            .filter(|column| source.is_none() || column.source.as_deref() == source);
        let help = suggest_field(name, &Vec::from_iter(known.map(|column| &*column.name)))
            .replace("the fields there are", "there are");
        Diagnostic::new(format!("there is no column `{name}`")).with_help(help)
    }
}
