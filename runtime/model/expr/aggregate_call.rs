//! One call of an aggregate function, and how its argument is computed from a record.

use std::ops::Range;

use anyhow::Result;

use super::Value;
use super::eval::{Evaluator, Expr, LabeledExpr};

/// The function that an aggregate call applies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AggregateFunction {
    Count,
    CountDistinct,
    Sum,
    Avg,
    Min,
    Max,
    /// The first value by event time, or by offset if `by_arrival` is set.
    Earliest {
        by_arrival: bool,
    },
    /// The last value by event time, or by offset if `by_arrival` is set.
    Latest {
        by_arrival: bool,
    },
    Collect,
    CollectSet,
    TopK(usize),
    Percentile(f64),
    /// One of the `group_by` expressions, which has the same value in every row of a group.
    Group,
    /// A guest's aggregator, by its index in the signatures.
    Guest(usize),
}

/// One distinct call of an aggregate function.
#[derive(Clone, Debug)]
pub struct AggregateCall {
    pub aggregate: AggregateFunction,
    /// The call's canonical text, under which its state is stored.
    pub id: String,
    /// Whether the result of a call that collects a list is only the list's length, which is known without reading it.
    pub gives_length: bool,
    pub span: Range<usize>,
}

/// What one record contributes to one aggregate call.
#[derive(Clone, Debug)]
pub struct AggregateArgument<'a> {
    /// For a guest's aggregator, this is always a [`Value::Bytes`] with the value to send.
    pub value: Value<'a>,
    /// What `min_by`, `max_by` or `top_k` returns in place of the value.
    pub payload: Option<Value<'a>>,
}

/// The expressions that compute the argument of one aggregate call.
#[derive(Debug)]
pub struct CallInputs {
    pub filter: Option<LabeledExpr>,
    /// For a guest's aggregator, this is an array of the arguments.
    pub value: LabeledExpr,
    pub payload: Option<LabeledExpr>,
}

impl CallInputs {
    /// Returns `None` if the filter is not true, or if the value is null.
    #[inline]
    pub fn argument<'a>(
        &'a self,
        aggregate: AggregateFunction,
        evaluator: &mut Evaluator<'a, '_>,
    ) -> Result<Option<AggregateArgument<'a>>> {
        if let Some(filter) = &self.filter
            && !filter.eval_with(|expr| evaluator.is_true(expr))?
        {
            return Ok(None);
        }
        let value = self.value.eval_with(|expr| match (aggregate, expr) {
            (AggregateFunction::Guest(function), Expr::Apply(_, args)) => {
                evaluator.guest_arguments(function, args).map(Value::Bytes)
            }
            (AggregateFunction::Min | AggregateFunction::Max | AggregateFunction::TopK(_), _) => {
                evaluator.eval_to_compare(expr)
            }
            _ => evaluator.eval(expr),
        })?;
        if matches!(value, Value::Null) {
            return Ok(None);
        }
        let payload =
            self.payload.as_ref().map(|payload| payload.eval_with(|expr| evaluator.eval(expr)));
        Ok(Some(AggregateArgument { value, payload: payload.transpose()? }))
    }
}
