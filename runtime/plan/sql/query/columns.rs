//! The columns of a query's result: their names, and which of them form the key.

use weir_model::expr::Value;
use weir_model::expr::terms::Term;
use weir_model::types::Type;

use crate::sql::SqlResult;
use crate::sql::ast::{CreateFunction, Expression, Located, Query, SelectItem};
use crate::sql::catalog::{Column, Relation};
use crate::sql::typing::{Scope, Typer, is_assignable};

const MAX_COLUMNS: usize = 1000;

/// Where a query's rows go.
#[derive(Clone, Copy)]
pub enum QueryPurpose<'a> {
    /// Into a new stream or table.
    Create,
    /// Into this existing stream.
    Insert(&'a Relation),
    /// To the user of the shell.
    Transient,
}

pub struct OutputColumns {
    pub columns: Vec<OutputColumn>,
    /// How many of `columns` the query selects. The rest were added for the key.
    pub selected_count: usize,
    /// The indexes in `columns` of the key's columns, in the key's order.
    pub key: Vec<usize>,
    /// Whether a query that does not aggregate gives its records a new key.
    pub rekeys: bool,
}

pub struct OutputColumn {
    pub name: String,
    pub expression: Expression,
    /// The type, which is set when the column's step is written. It stays `None` for a bare NULL.
    pub kind: Option<Type>,
}

/// The expressions that a query groups by. With no `GROUP BY`, a constant puts all rows in one group.
pub fn group_expressions(query: &Query) -> Vec<Expression> {
    if query.group_by.is_empty() {
        vec![Located { inner: Term::Literal(Value::Int(1)), span: query.span.clone() }]
    } else {
        query.group_by.clone()
    }
}

/// For each column of the result's key, the expressions that are equal to it.
fn key_expressions(query: &Query, scope: &Scope) -> Vec<Vec<Expression>> {
    if query.is_grouped() {
        return group_expressions(query).into_iter().map(|group| vec![group]).collect();
    }
    match &query.partition_by[..] {
        // PARTITION BY NULL removes the key.
        [Located { inner: Term::Literal(Value::Null), .. }] => Vec::new(),
        // With no PARTITION BY, rows keep the key of the input.
        [] => {
            let locate = |term: &Term| Located { inner: term.clone(), span: query.span.clone() };
            scope.keys.iter().map(|terms| terms.iter().map(locate).collect()).collect()
        }
        parts => parts.iter().map(|part| vec![part.clone()]).collect(),
    }
}

impl OutputColumns {
    pub fn new(
        query: &Query,
        scope: &Scope,
        purpose: QueryPurpose,
        functions: &[CreateFunction],
    ) -> SqlResult<Self> {
        let mut outputs = Self {
            columns: Vec::new(),
            selected_count: 0,
            key: Vec::new(),
            rekeys: !query.partition_by.is_empty(),
        };
        for item in &query.items {
            match item {
                SelectItem::Wildcard(wildcard) => outputs.add_wildcard(wildcard, scope, purpose)?,
                SelectItem::Expression { expression, alias } => {
                    let name = alias.clone().unwrap_or_else(|| {
                        expression.with_value(outputs.default_name(expression, scope))
                    });
                    outputs.add(name, expression.clone())?;
                }
            }
        }
        outputs.selected_count = outputs.columns.len();
        let typer = Typer::new(scope, functions);
        for equivalents in key_expressions(query, scope) {
            outputs.add_key(&equivalents, &typer)?;
        }
        if let QueryPurpose::Insert(target) = purpose {
            outputs.match_target(target, &Located::at(query.span.clone()))?;
        }
        Ok(outputs)
    }

    fn has(&self, name: &str) -> bool {
        self.columns.iter().any(|column| column.name == name)
    }

    fn add(&mut self, name: Located<String>, expression: Expression) -> SqlResult<()> {
        if self.has(&name) {
            return Err(name
                .diagnostic(format!("there are two columns `{}`", name.inner))
                .with_help("rename one with AS"));
        }
        if self.columns.len() == MAX_COLUMNS {
            return Err(name.diagnostic(format!("a query has at most {MAX_COLUMNS} columns")));
        }
        self.columns.push(OutputColumn { name: name.inner, expression, kind: None });
        Ok(())
    }

    /// Expands `*` or `alias.*`. After a join, each name gets its source's alias as a prefix, as in ksqlDB.
    /// In the shell, a windowed row also gets its window's bounds.
    fn add_wildcard(
        &mut self,
        wildcard: &Located<Option<String>>,
        scope: &Scope,
        purpose: QueryPurpose,
    ) -> SqlResult<()> {
        if let Some(source) = &wildcard.inner
            && !scope.has_source(source)
        {
            return Err(wildcard.diagnostic(format!("the query reads no `{source}`")));
        }
        let columns = scope.columns.iter().filter(|column| {
            (wildcard.is_none() || column.source == wildcard.inner) && column.name != "ROWTIME"
        });
        for column in columns {
            let name = match &column.source {
                Some(source) if scope.is_joined() => format!("{source}_{}", column.name),
                _ => column.name.clone(),
            };
            self.add(wildcard.with_value(name), wildcard.with_value(column.term()))?;
        }
        if matches!(purpose, QueryPurpose::Transient) && scope.window.is_some() {
            for bound in ["WINDOWSTART", "WINDOWEND"] {
                if !self.has(bound) {
                    self.add(
                        wildcard.with_value(bound.into()),
                        wildcard.with_value(Term::Column(bound.into())),
                    )?;
                }
            }
        }
        Ok(())
    }

    /// The name that ksqlDB gives a column that has no alias.
    fn default_name(&self, term: &Term, scope: &Scope) -> String {
        match (scope.as_column_name(term), term) {
            (Some((Some(source), name)), _) if scope.named(name).count() > 1 => {
                format!("{source}_{name}")
            }
            (Some((_, name)), _) => name.into(),
            (_, Term::RowTime) => "ROWTIME".into(),
            (_, Term::Field(_, name))
                if *name == name.to_uppercase()
                    && !name.contains(char::is_control)
                    && !self.has(name) =>
            {
                name.clone()
            }
            _ => self.generated_name(),
        }
    }

    /// The first of `KSQL_COL_0`, `KSQL_COL_1` and so on that is not taken.
    fn generated_name(&self) -> String {
        let mut number = 0;
        loop {
            let name = format!("KSQL_COL_{number}");
            if !self.has(&name) {
                return name;
            }
            number += 1;
        }
    }

    /// Adds the next column of the key. A selected column serves if it is one of `equivalents`, and otherwise
    /// a column is added. Either way the column is computed from the first equivalent, since an outer join
    /// may leave the others null.
    fn add_key(&mut self, equivalents: &[Expression], typer: &Typer) -> SqlResult<()> {
        let preferred = &equivalents[0];
        let find_selected = |key: &Expression| {
            (0..self.selected_count).find(|index| {
                !self.key.contains(index) && typer.are_same(&self.columns[*index].expression, key)
            })
        };
        if let Some(index) = equivalents.iter().find_map(find_selected) {
            self.columns[index].expression.inner = preferred.inner.clone();
            self.key.push(index);
            return Ok(());
        }
        let mut name = self.default_name(preferred, typer.scope);
        if self.has(&name) {
            name = self.generated_name();
        }
        self.add(preferred.with_value(name), preferred.clone())?;
        self.key.push(self.columns.len() - 1);
        Ok(())
    }

    /// Arranges the columns as those of the target of an `INSERT INTO`. They are matched by name if that pairs
    /// every column of the target and every selected column, and otherwise by position.
    fn match_target(&mut self, target: &Relation, location: &Located<()>) -> SqlResult<()> {
        let index_of = |name: &String| self.columns.iter().position(|column| column.name == *name);
        let by_name =
            target.columns.iter().map(|column| index_of(&column.name)).collect::<Option<Vec<_>>>();
        // For each column of the target, the index of the output column that fills it.
        let sources = match by_name {
            Some(sources) if (0..self.selected_count).all(|index| sources.contains(&index)) => {
                sources
            }
            _ if self.selected_count == target.columns.len() => (0..self.selected_count).collect(),
            _ => {
                let names = Vec::from_iter(target.columns.iter().map(|column| &*column.name));
                return Err(location
                    .diagnostic(format!("this query does not give the columns of {}", target.name))
                    .with_help(format!("select {}", names.join(", "))));
            }
        };
        let key = Vec::from_iter((0..sources.len()).filter(|&index| target.columns[index].is_key));
        let keeps_key = key.iter().map(|&index| sources[index]).eq(self.key.iter().copied());
        if !key.is_empty() && !keeps_key {
            self.rekeys = true;
        }
        let columns = sources.iter().zip(&target.columns).map(|(&source, column)| OutputColumn {
            name: column.name.clone(),
            expression: self.columns[source].expression.clone(),
            kind: None,
        });
        self.columns = columns.collect();
        self.selected_count = sources.len();
        self.key = key;
        Ok(())
    }

    /// The typed columns of the result, once its steps are written. In a new stream or table, the key's
    /// columns come first, in the key's order.
    pub fn relation_columns(&self, purpose: QueryPurpose) -> SqlResult<Vec<Column>> {
        let mut order = Vec::from_iter(0..self.columns.len());
        if let QueryPurpose::Create = purpose {
            order.sort_by_key(|index| {
                self.key.iter().position(|key| key == index).unwrap_or(usize::MAX)
            });
        }
        let column = |index: usize| {
            let OutputColumn { name, expression, kind } = &self.columns[index];
            let kind = match (purpose, kind) {
                (QueryPurpose::Insert(target), _)
                    if is_assignable(kind.as_ref(), &target.columns[index].kind) =>
                {
                    &target.columns[index].kind
                }
                (QueryPurpose::Insert(target), Some(kind)) => {
                    return Err(expression
                        .diagnostic(format!(
                            "this is {kind}, but {}'s column {name} is {}",
                            target.name, target.columns[index].kind
                        ))
                        .with_help("CAST it"));
                }
                (_, Some(kind)) => kind,
                (QueryPurpose::Transient, None) => &Type::Text,
                (_, None) => {
                    return Err(expression
                        .diagnostic("this column has no type")
                        .with_help("write CAST(NULL AS type)"));
                }
            };
            Ok(Column { name: name.clone(), kind: kind.clone(), is_key: self.key.contains(&index) })
        };
        order.into_iter().map(column).collect()
    }
}
