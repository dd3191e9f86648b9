//! The scope of an aggregate's row, in which the input is seen only through calls and the group.

use std::mem;

use super::aggregation::Feed;
use super::compile::{Bound, Input, Scope};
use super::eval::{Expr, Expression};
use super::kinds::{ANY, BOOL, JSON, Kinds, NUMBER, TIME};
use super::op::Op;
use super::syntax::{AggregateTerm, Term};
use super::{Aggregate, Call, Shape};
use crate::diagnostic::{Diagnostic, excerpt, nearest};
use crate::fields::Name;

pub const WINDOW_COLUMNS: [&str; 2] = ["window_start", "window_end"];

pub struct Grouped {
    pub input: Input,
    /// Each with its canonical spelling.
    pub group_by: Vec<(String, Term)>,
    pub windowed: bool,
    /// The columns that can be named. A use stands for the column's term, so that `having` can
    /// guard a column that would fail.
    pub named: Vec<(String, Term)>,
    pub calls: Vec<Call>,
    pub feeds: Vec<Feed>,
}

impl Scope for Grouped {
    fn lookup(&mut self, term: &Term, is_lazy: bool) -> Result<Option<Bound>, Diagnostic> {
        match term {
            Term::Literal(_) | Term::RowKey => return Ok(None),
            Term::Aggregate(call) => return self.call(term.to_string(), call).map(Some),
            Term::Column(name) => {
                if let Some(column) = self.named.iter().position(|(other, _)| other == name) {
                    // A column does not see the others.
                    let named = mem::take(&mut self.named);
                    let bound = self.bind(&named[column].1, is_lazy);
                    self.named = named;
                    return bound.map(Some);
                }
                if self.windowed && WINDOW_COLUMNS.contains(&name.as_str()) {
                    let is_start = name == WINDOW_COLUMNS[0];
                    let node = if is_start { Expr::WindowStart } else { Expr::WindowEnd };
                    return Ok(Some(Bound::new(node, NUMBER)));
                }
            }
            _ => {}
        }
        if let Some(group) = self.group(term) {
            let call = AggregateTerm {
                aggregate: Aggregate::Group,
                spelling: format!("group({group})"),
                values: vec![group],
                payload: None,
                filter: None,
            };
            return self.call(call.spelling.clone(), &call).map(Some);
        }
        match term {
            Term::Field(object, _) if self.is_input(object) => Err(self.ungrouped(term)),
            Term::Column(_) | Term::RowValue | Term::Apply(Op::Header, _) => {
                Err(self.ungrouped(term))
            }
            _ => Ok(None),
        }
    }

    fn input(&mut self) -> &mut Input {
        &mut self.input
    }
}

impl Grouped {
    /// The `group_by` expression that a term is equal to. After a join, `x` may stand for `side.x`.
    fn group(&self, term: &Term) -> Option<Term> {
        let spelling = term.to_string();
        if self.group_by.iter().any(|(other, _)| *other == spelling) {
            return Some(term.clone());
        }
        let (Term::Column(name), Shape::Joined(sides)) = (term, &self.input.shape) else {
            return None;
        };
        let qualified = sides.each_ref().map(|(side, _)| format!("{}.{}", Name(side), Name(name)));
        let mut groups = self.group_by.iter().filter(|(other, _)| qualified.contains(other));
        groups.next().filter(|_| groups.next().is_none()).map(|(_, group)| group.clone())
    }

    /// Whether a term is a path into the input, rather than into something that the row has.
    fn is_input(&self, term: &Term) -> bool {
        self.group(term).is_none()
            && match term {
                Term::Field(object, _) => self.is_input(object),
                Term::Column(name) => self.named.iter().all(|(other, _)| other != name),
                _ => false,
            }
    }

    fn call(&mut self, id: String, term: &AggregateTerm) -> Result<Bound, Diagnostic> {
        let aggregate = term.aggregate;
        let (takes, gives) = match aggregate {
            Aggregate::Count | Aggregate::CountDistinct => (ANY, NUMBER),
            Aggregate::Sum => (NUMBER, NUMBER),
            Aggregate::Avg | Aggregate::Percentile(_) => (NUMBER.or(TIME), NUMBER),
            Aggregate::Collect | Aggregate::CollectSet | Aggregate::TopK(_) => (ANY, JSON),
            _ => (ANY, ANY),
        };
        if let Some(known) = self.calls.iter().position(|call| call.id == id) {
            return Ok(Bound::new(Expr::Result(known), gives));
        }
        let mut bind = |part: &Term, role: &str, wanted: Kinds| {
            Ok::<_, Diagnostic>(self.input.bind(part, false)?.expect(role, wanted)?.node)
        };
        let role = format!("the argument of {}", excerpt(&term.spelling));
        let values = term.values.iter().map(|value| bind(value, &role, takes));
        let mut values = values.collect::<Result<Vec<_>, _>>()?;
        let value = match aggregate {
            Aggregate::Guest(_) => Expr::Apply(Op::Array, values),
            _ => values.remove(0),
        };
        let payload = term.payload.as_ref().map(|part| bind(part, &role, ANY)).transpose()?;
        let filter = term.filter.as_ref().map(|part| bind(part, "FILTER", BOOL)).transpose()?;

        let named = |node| Expression::new(node, &id);
        let feed =
            Feed { filter: filter.map(named), value: named(value), payload: payload.map(named) };
        self.feeds.push(feed);
        self.calls.push(Call { aggregate, id, span: self.input.span.clone() });
        Ok(Bound::new(Expr::Result(self.calls.len() - 1), gives))
    }

    fn ungrouped(&self, term: &Term) -> Diagnostic {
        let spelling = term.to_string();
        if WINDOW_COLUMNS.contains(&spelling.as_str()) {
            return Diagnostic::new(format!("there is no `{spelling}`, since there is no window"))
                .with_help("give the step a `window`");
        }
        let known = self.named.iter().chain(&self.group_by).map(|(name, _)| name.as_str());
        let known = known.chain(WINDOW_COLUMNS.into_iter().filter(|_| self.windowed));
        let help = match nearest(&spelling, known) {
            Some(near) => format!("did you mean `{near}`?"),
            None => format!("add it to `group-by`, or aggregate it, as in latest({spelling})"),
        };
        Diagnostic::new(format!("`{spelling}` is neither in `group-by` nor inside an aggregate"))
            .with_help(help)
    }
}
