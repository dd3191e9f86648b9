//! The scope of an aggregate's result row, which sees the input only through aggregate calls and `group-by`.

use std::mem;

use super::aggregate_call::CallInputs;
use super::bound::BoundExpr;
use super::compile::{InputScope, Scope};
use super::eval::{Expr, LabeledExpr};
use super::kinds::{ANY, BOOL, Kinds, NUMBER};
use super::op::Op;
use super::shape::UNKNOWN;
use super::syntax::{AggregateTerm, Term};
use super::{AggregateCall, AggregateFunction, Shape};
use crate::diagnostic::{Diagnostic, excerpt, nearest};
use crate::fields::FieldName;
use crate::types::Type;

pub const WINDOW_COLUMNS: [&str; 2] = ["window_start", "window_end"];

pub struct GroupScope {
    pub input: InputScope,
    /// The `group-by` expressions, each after its canonical text.
    pub group_by: Vec<(String, Term)>,
    pub windowed: bool,
    /// The columns that `having` and `select` can name. Each use is compiled as the column's own term, so
    /// that `having` can guard a column that would fail.
    pub named: Vec<(String, Term)>,
    pub calls: Vec<AggregateCall>,
    pub call_inputs: Vec<CallInputs>,
    pub result_shapes: Vec<Shape>,
    /// The canonical text of all the row's expressions together.
    pub all_text: String,
}

impl Scope for GroupScope {
    fn lookup(
        &mut self,
        term: &Term,
        is_conditional: bool,
    ) -> Result<Option<BoundExpr>, Diagnostic> {
        match term {
            Term::Literal(_) | Term::RowKey => return Ok(None),
            Term::Aggregate(call) => return self.call(term.to_string(), call).map(Some),
            Term::Apply(_, arguments)
                if let [list @ Term::Aggregate(call)] = &arguments[..]
                    && self.needs_only_length(term, list, call.aggregate) =>
            {
                let list = self.call(list.to_string(), call)?;
                if let Expr::AggregateResult(call) = list.expr {
                    self.calls[call].gives_length = true;
                }
                let is_typed = matches!(list.shape, Shape::Typed(_));
                let shape = if is_typed { Shape::Typed(Type::Int) } else { UNKNOWN.clone() };
                return Ok(Some(BoundExpr { shape, ..BoundExpr::new(list.expr, NUMBER) }));
            }
            Term::Column(name) => {
                if let Some(column) = self.named.iter().position(|(other, _)| other == name) {
                    // A column's term cannot name the other columns.
                    let named = mem::take(&mut self.named);
                    let bound = self.bind(&named[column].1, is_conditional);
                    self.named = named;
                    return bound.map(Some);
                }
                if self.windowed && WINDOW_COLUMNS.contains(&name.as_str()) {
                    let is_start = name == WINDOW_COLUMNS[0];
                    let expr = if is_start { Expr::WindowStart } else { Expr::WindowEnd };
                    return Ok(Some(BoundExpr::new(expr, NUMBER)));
                }
            }
            _ => {}
        }
        if let Some(group) = self.group(term) {
            let call = AggregateTerm {
                aggregate: AggregateFunction::Group,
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

    fn input(&mut self) -> &mut InputScope {
        &mut self.input
    }
}

impl GroupScope {
    /// Whether `term` is the length of a collected `list`, and the row has no other use for that list.
    fn needs_only_length(&self, term: &Term, list: &Term, aggregate: AggregateFunction) -> bool {
        let (length, list) = (term.to_string(), list.to_string());
        matches!(aggregate, AggregateFunction::Collect | AggregateFunction::CollectSet)
            && length == format!("array_length({list})")
            && self.all_text.matches(&length).count() == self.all_text.matches(&list).count()
    }

    /// Finds the `group-by` expression that equals `term`. After a join, `x` may stand for `side.x`.
    fn group(&self, term: &Term) -> Option<Term> {
        let spelling = term.to_string();
        if self.group_by.iter().any(|(other, _)| *other == spelling) {
            return Some(term.clone());
        }
        let (Term::Column(name), Shape::Joined(sides)) = (term, &self.input.shape) else {
            return None;
        };
        let qualified =
            sides.each_ref().map(|(side, _)| format!("{}.{}", FieldName(side), FieldName(name)));
        let mut groups = self.group_by.iter().filter(|(other, _)| qualified.contains(other));
        match (groups.next(), groups.next()) {
            (Some((_, only)), None) => Some(only.clone()),
            _ => None,
        }
    }

    /// Whether a term is a path into the input, and not into a group or a column of the result row.
    fn is_input(&self, term: &Term) -> bool {
        self.group(term).is_none()
            && match term {
                Term::Field(object, _) => self.is_input(object),
                Term::Column(name) => self.named.iter().all(|(other, _)| other != name),
                _ => false,
            }
    }

    /// Binds an aggregate call, and adds it to `calls` unless a call with the same `id` is there.
    fn call(&mut self, id: String, term: &AggregateTerm) -> Result<BoundExpr, Diagnostic> {
        let aggregate = term.aggregate;
        let (accepted, returned) = aggregate.kinds();
        let result = |call: usize, shape: &Shape| BoundExpr {
            shape: shape.clone(),
            ..BoundExpr::new(Expr::AggregateResult(call), returned)
        };
        if let Some(known) = self.calls.iter().position(|call| call.id == id) {
            return Ok(result(known, &self.result_shapes[known]));
        }
        let mut bind = |part: &Term, role: &str, wanted: Kinds| {
            self.input.bind(part, false)?.require_kinds(role, wanted)
        };
        let role = format!("the argument of {}", excerpt(&term.spelling));
        let values = term.values.iter().map(|value| bind(value, &role, accepted));
        let mut values = values.collect::<Result<Vec<_>, _>>()?;
        let payload = term.payload.as_ref().map(|part| bind(part, &role, ANY)).transpose()?;
        let filter = term.filter.as_ref().map(|part| bind(part, "FILTER", BOOL)).transpose()?;
        let shape = match payload.as_ref().or(values.first()).map(|given| &given.shape) {
            Some(Shape::Typed(given)) => aggregate.result_type(&id, given.clone()).ok(),
            _ => None,
        };
        let shape = shape.map_or(UNKNOWN.clone(), Shape::Typed);
        let value = match aggregate {
            AggregateFunction::Guest(_) => {
                Expr::Apply(Op::Array, values.into_iter().map(|value| value.expr).collect())
            }
            _ => values.remove(0).expr,
        };

        let label = |expr| LabeledExpr::new(expr, &id);
        let inputs = CallInputs {
            filter: filter.map(|filter| label(filter.expr)),
            value: label(value),
            payload: payload.map(|payload| label(payload.expr)),
        };
        self.call_inputs.push(inputs);
        self.calls.push(AggregateCall {
            aggregate,
            id,
            gives_length: false,
            span: self.input.span.clone(),
        });
        Ok(result(self.calls.len() - 1, self.result_shapes.push_mut(shape)))
    }

    /// The diagnostic for a term that reads the input outside an aggregate call.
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
