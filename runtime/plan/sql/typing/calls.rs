//! Translates function calls: built-ins, aggregates, and the functions of guests.

use weir_model::diagnostic::Diagnostic;
use weir_model::expr::AggregateFunction;
use weir_model::expr::terms::{AggregateTerm, ArgumentForm, Builtin};
use weir_model::types::Type;

use super::operations::exact_quotient;
use super::types::{Typed, call, concatenation, is_assignable, list, widening_call};
use super::{RowKind, SQL_ONLY_FUNCTIONS, Typer};
use crate::sql::SqlResult;

/// Translates a call of a built-in function whose result has the type `kind`, as its entry directs.
pub fn builtin_call(builtin: &Builtin, args: Vec<Typed>, kind: Option<Type>) -> Typed {
    let name = builtin.names[0];
    match (builtin.returns.form, kind) {
        _ if name == "||" => {
            concatenation(&args[0].clone().for_computing(), &args[1].clone().for_computing())
        }
        (ArgumentForm::Common, kind) | (_, kind @ None) => widening_call(name, args, kind),
        (ArgumentForm::Stored, Some(kind)) => {
            Typed { is_stored: true, ..call(name, args.into_iter().map(Typed::for_storing), kind) }
        }
        (_, Some(kind @ Type::Time(_))) => {
            call(name, args.into_iter().map(Typed::for_computing), kind).within_a_day()
        }
        (form, Some(kind)) => Typed {
            is_stored: form == ArgumentForm::Rounded && kind == Type::Double,
            ..call(name, args.into_iter().map(Typed::for_computing), kind)
        },
    }
}

impl Typer<'_> {
    /// Types a call of the declared function with this `index`. `filter` is text to put after the call.
    pub(super) fn guest(
        &mut self,
        index: usize,
        args: Vec<Typed>,
        filter: &str,
    ) -> SqlResult<Typed> {
        let function = &self.functions[index];
        if let Some(parameters) = &function.parameters
            && !(parameters.len() == args.len()
                && args
                    .iter()
                    .zip(parameters)
                    .all(|(arg, required)| is_assignable(arg.kind.as_ref(), required)))
        {
            let takes = Vec::from_iter(parameters.iter().map(Type::to_string)).join(", ");
            let given = Vec::from_iter(args.iter().map(Typed::type_name)).join(", ");
            return Err(Diagnostic::new(format!(
                "`{}` takes ({takes}), not ({given})",
                function.name.inner
            )));
        }
        self.called.insert(index);
        let text = format!(
            "\"{}\"({}){filter}",
            function.export.replace('"', "\"\""),
            list(args.into_iter().map(Typed::for_storing))
        );
        let result = Typed::in_row(text, function.returns.clone());
        Ok(match &function.returns {
            // A guest returns a DATE as a row holds it.
            Type::Date => result,
            kind => result.cast(kind),
        })
    }

    pub(super) fn aggregate(&mut self, call: &AggregateTerm) -> SqlResult<Typed> {
        let name = call
            .spelling
            .split_once('(')
            .map_or(&*call.spelling, |(name, _)| name)
            .trim_matches('"');
        if !matches!(self.row, RowKind::Grouped(_)) {
            return Err(Diagnostic::new(format!("the aggregate `{name}` cannot be used here"))
                .with_help("aggregates go in SELECT and HAVING, and never inside one another"));
        }
        let filter = call.filter.as_ref().map(|filter| self.over_input(filter)).transpose()?;
        let filter =
            filter.map(|filter| format!(" FILTER (WHERE {})", filter.text)).unwrap_or_default();
        let wide_before = self.wide_decimals;
        let mut values = call
            .values
            .iter()
            .map(|value| self.over_input(value))
            .collect::<SqlResult<Vec<_>>>()?;
        if let AggregateFunction::Guest(index) = call.aggregate {
            return self.guest(index - SQL_ONLY_FUNCTIONS.len(), values, &filter);
        }
        self.builtins.insert(name.into());
        let value = values.remove(0);
        let payload = match &call.payload {
            Some(payload) => Some(self.over_input(payload)?.for_storing()),
            None => None,
        };
        let given = payload.as_ref().unwrap_or(&value).kind.clone().unwrap_or(Type::Int);
        if call.aggregate == AggregateFunction::Avg
            && matches!(given, Type::Decimal(..))
            && self.wide_decimals > wide_before
        {
            let value = value.for_computing().text;
            let sum = Typed::computed(format!("sum({value}){filter}"), given);
            return Ok(exact_quotient(
                sum,
                Typed::computed(format!("nullif(count({value}){filter}, 0)"), Type::Int),
            ));
        }
        let kind = call.aggregate.result_type(name, given)?;
        let is_sum = matches!(call.aggregate, AggregateFunction::Sum | AggregateFunction::Avg);
        let value = if is_sum { value.for_computing() } else { value.for_storing() }.text;
        let args = match (call.aggregate, payload.map(|payload| payload.text)) {
            _ if call.spelling == "count(*)" => "*".into(),
            (AggregateFunction::TopK(count), Some(payload)) => {
                format!("{value}, {count}, {payload}")
            }
            (AggregateFunction::TopK(count), None) => format!("{value}, {count}"),
            (AggregateFunction::Percentile(fraction), _) if name != "median" => {
                format!("{value}, {fraction}")
            }
            (_, Some(payload)) => format!("{payload}, {value}"),
            _ => value,
        };
        Ok(Typed::in_row(format!("{name}({args}){filter}"), kind))
    }
}
