//! A query's columns: their names, and which of them are its key.

use weir_model::expr::Value;
use weir_model::expr::terms::Term;
use weir_model::types::Type;

use super::{Purpose, is_grouped};
use crate::sql::Outcome;
use crate::sql::ast::{At, Expression, Function, Item, Query};
use crate::sql::catalog::{Column, Relation};
use crate::sql::typing::{Scope, Typer, is_assignable};

const MAX_COLUMNS: usize = 1000;

pub struct Items {
    pub all: Vec<Output>,
    /// How many were asked for. The rest are of the key.
    pub shown: usize,
    /// The places of those that make the key.
    pub key: Vec<usize>,
    /// Records are to have a new key, although they are not grouped by it.
    pub rekeys: bool,
}

pub struct Output {
    pub name: String,
    pub expression: Expression,
    /// Once its step is written.
    pub kind: Option<Type>,
}

/// What a query's groups are of. With no GROUP BY there is one.
pub fn groups(query: &Query) -> Vec<Expression> {
    match &query.group_by[..] {
        [] => vec![At { it: Term::Literal(Value::Int(1)), span: query.span.clone() }],
        all => all.into(),
    }
}

impl Items {
    pub fn new(
        query: &Query,
        scope: &Scope,
        purpose: Purpose,
        functions: &[Function],
    ) -> Outcome<Self> {
        let mut items = Self {
            all: Vec::new(),
            shown: 0,
            key: Vec::new(),
            rekeys: !query.partition_by.is_empty(),
        };
        for item in &query.items {
            match item {
                Item::All(all) => items.add_all(all, scope, matches!(purpose, Purpose::Show))?,
                Item::One { expression, alias } => {
                    let name = alias
                        .clone()
                        .unwrap_or_else(|| expression.with(items.name_for(expression, scope)));
                    items.add(name, expression.clone())?;
                }
            }
        }
        items.shown = items.all.len();
        let place = At { it: (), span: query.span.clone() };
        let keys: Vec<Vec<Expression>> = match &query.partition_by[..] {
            _ if is_grouped(query) => groups(query).into_iter().map(|it| vec![it]).collect(),
            [At { it: Term::Literal(Value::Null), .. }] => Vec::new(),
            [] => scope
                .keys
                .iter()
                .map(|terms| terms.iter().map(|it| place.with(it.clone())).collect())
                .collect(),
            all => all.iter().map(|it| vec![it.clone()]).collect(),
        };
        keys.iter().try_for_each(|equals| items.add_key(equals, &Typer::new(scope, functions)))?;
        if let Purpose::Insert(target) = purpose {
            items.fit(target, &place)?;
        }
        Ok(items)
    }

    fn has(&self, name: &str) -> bool {
        self.all.iter().any(|it| it.name == name)
    }

    fn add(&mut self, name: At<String>, expression: Expression) -> Outcome<()> {
        if self.has(&name) {
            return Err(name
                .diagnostic(format!("there are two columns `{}`", name.it))
                .with_help("rename one with AS"));
        } else if self.all.len() == MAX_COLUMNS {
            return Err(name.diagnostic(format!("a query has at most {MAX_COLUMNS} columns")));
        }
        self.all.push(Output { name: name.it, expression, kind: None });
        Ok(())
    }

    fn add_all(
        &mut self,
        all: &At<Option<String>>,
        scope: &Scope,
        shows_window: bool,
    ) -> Outcome<()> {
        if let Some(source) = all.as_ref().filter(|source| !scope.has_source(source)) {
            return Err(all.diagnostic(format!("the query reads no `{source}`")));
        }
        let columns = scope
            .columns
            .iter()
            .filter(|it| (all.is_none() || it.source == all.it) && it.name != "ROWTIME");
        for column in columns {
            let prefix = column
                .source
                .as_ref()
                .filter(|_| scope.is_joined())
                .map(|source| format!("{source}_"));
            self.add(all.with(prefix.unwrap_or_default() + &column.name), all.with(column.term()))?;
        }
        for bound in ["WINDOWSTART", "WINDOWEND"]
            .into_iter()
            .filter(|_| shows_window && scope.window.is_some())
        {
            if !self.has(bound) {
                self.add(all.with(bound.into()), all.with(Term::Column(bound.into())))?;
            }
        }
        Ok(())
    }

    /// As ksqlDB names one that has no alias.
    fn name_for(&self, term: &Term, scope: &Scope) -> String {
        match (scope.split(term), term) {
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
            _ => self.made_up(),
        }
    }

    fn made_up(&self) -> String {
        (0..)
            .map(|number| format!("KSQL_COL_{number}"))
            .find(|name| !self.has(name))
            .unwrap_or_default()
    }

    /// The first item that is one of `equals` is this column of the key. If none is, one is added.
    fn add_key(&mut self, equals: &[Expression], typer: &Typer) -> Outcome<()> {
        let is_it = |key: &Expression| {
            (0..self.shown)
                .find(|at| !self.key.contains(at) && typer.are_same(&self.all[*at].expression, key))
        };
        let place = equals.iter().find_map(is_it).unwrap_or(self.all.len());
        match self.all.get_mut(place) {
            Some(item) => item.expression.it = equals[0].it.clone(),
            None => {
                let name =
                    Some(self.name_for(&equals[0], typer.scope)).filter(|name| !self.has(name));
                self.add(
                    equals[0].with(name.unwrap_or_else(|| self.made_up())),
                    equals[0].clone(),
                )?;
            }
        }
        self.key.push(place);
        Ok(())
    }

    /// Makes them the columns of a stream: by name if that has them all, or else in order.
    fn fit(&mut self, target: &Relation, place: &At<()>) -> Outcome<()> {
        let named = |name: &String| self.all.iter().position(|it| it.name == *name);
        let by_name =
            target.columns.iter().map(|column| named(&column.name)).collect::<Option<Vec<_>>>();
        let places = match by_name {
            Some(places) if (0..self.shown).all(|at| places.contains(&at)) => places,
            _ if self.shown == target.columns.len() => (0..self.shown).collect(),
            _ => {
                let names = Vec::from_iter(target.columns.iter().map(|it| &*it.name));
                return Err(place
                    .diagnostic(format!("this query does not give the columns of {}", target.name))
                    .with_help(format!("select {}", names.join(", "))));
            }
        };
        let key = Vec::from_iter((0..places.len()).filter(|&at| target.columns[at].is_key));
        self.rekeys |=
            !key.is_empty() && !key.iter().map(|&at| places[at]).eq(self.key.iter().copied());
        let outputs = places.iter().zip(&target.columns).map(|(&at, column)| Output {
            name: column.name.clone(),
            expression: self.all[at].expression.clone(),
            kind: None,
        });
        (self.all, self.shown, self.key) = (outputs.collect(), places.len(), key);
        Ok(())
    }

    /// Those of a relation begin with the key's, in its order.
    pub fn columns(&self, purpose: Purpose) -> Outcome<Vec<Column>> {
        let mut order = Vec::from_iter(0..self.all.len());
        if let Purpose::Create = purpose {
            order.sort_by_key(|at| self.key.iter().position(|key| key == at).unwrap_or(usize::MAX));
        }
        let column = |at: usize| {
            let Output { name, expression, kind } = &self.all[at];
            let kind = match (purpose, kind) {
                (Purpose::Insert(target), _)
                    if is_assignable(kind.as_ref(), &target.columns[at].kind) =>
                {
                    &target.columns[at].kind
                }
                (Purpose::Insert(target), Some(kind)) => {
                    return Err(expression
                        .diagnostic(format!(
                            "this is {kind}, but {}'s column {name} is {}",
                            target.name, target.columns[at].kind
                        ))
                        .with_help("CAST it"));
                }
                (_, Some(kind)) => kind,
                (Purpose::Show, None) => &Type::Text,
                (_, None) => {
                    return Err(expression
                        .diagnostic("this column has no type")
                        .with_help("write CAST(NULL AS type)"));
                }
            };
            Ok(Column { name: name.clone(), kind: kind.clone(), is_key: self.key.contains(&at) })
        };
        order.into_iter().map(column).collect()
    }
}
