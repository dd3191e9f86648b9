//! The types of function calls: built-ins, aggregates, and the functions of guests.

use weir_model::diagnostic::Diagnostic;
use weir_model::expr::AggregateFunction;
use weir_model::expr::terms::{AggregateTerm, BOOL, Kinds, NUMBER, TEXT, TIME};
use weir_model::types::Type;

use super::types::{
    MAX_PRECISION, Typed, call, concatenation, decimal, digits, is_assignable, list, unified,
    unified_call,
};
use super::{RowKind, SQL_ONLY_FUNCTIONS, Typer};
use crate::sql::SqlResult;

/// Types a call of a built-in function. `returns` is all that a manifest knows about the result, and decides
/// the type of any function that is not named here.
pub fn builtin_call(name: &str, returns: Kinds, args: Vec<Typed>) -> SqlResult<Typed> {
    let first = args.first().and_then(|arg| arg.kind.clone());
    let returning = |kind| Ok(call(name, args.iter().cloned().map(Typed::for_computing), kind));
    match name {
        "||" => {
            Ok(concatenation(&args[0].clone().for_computing(), &args[1].clone().for_computing()))
        }
        "nullif" | "greatest" | "least" => unified_call(name, args),
        "abs" | "floor" | "ceil" | "round" | "trunc" => {
            let drops_fraction = matches!(name, "round" | "trunc") && args.len() == 1;
            let kind = match first.unwrap_or(Type::Int) {
                Type::Double if drops_fraction => Type::BigInt,
                Type::Decimal(precision, scale) => {
                    decimal(precision - scale + 1, if drops_fraction { 0 } else { scale })
                }
                same => same,
            };
            // These functions may return a DOUBLE as an integer or a decimal, which is how a row holds it too.
            returning(kind.clone()).map(|typed| Typed { is_stored: kind == Type::Double, ..typed })
        }
        "from_days" | "parse_date" => returning(Type::Date),
        "timestampadd" | "timestampsub"
            if args[2].kind == Some(Type::Date)
                && ["'day'", "'week'", "'month'", "'year'"].contains(&&*args[0].text) =>
        {
            returning(Type::Date)
        }
        "unix_timestamp" | "stringtotimestamp" | "timestampdiff" => returning(Type::BigInt),
        "sqrt" | "cbrt" | "exp" | "ln" | "log10" | "power" | "pi" | "sin" | "cos" | "tan"
        | "asin" | "acos" | "atan" | "atan2" | "degrees" | "radians" | "geo_distance" => {
            returning(Type::Double)
        }
        _ if let Some(kind) = collection_call_type(name, &args)? => Ok(Typed {
            is_stored: true,
            ..call(name, args.into_iter().map(Typed::for_storing), kind)
        }),
        _ if returns == BOOL => returning(Type::Boolean),
        _ if returns == NUMBER => returning(Type::Int),
        _ if returns == TEXT => returning(Type::Text),
        _ if returns == TIME => returning(Type::Timestamp),
        _ => Err(Diagnostic::unsupported(format_args!("`{name}`"))),
    }
}

/// The result type of a function that builds or takes arrays or maps, or `None` for any other function.
fn collection_call_type(name: &str, args: &[Typed]) -> SqlResult<Option<Type>> {
    let element_type = |at: usize, is_map: bool| match (&args[at].kind, is_map) {
        (Some(Type::Array(element)), false) | (Some(Type::Map(element)), true) => {
            Ok(element.clone())
        }
        _ => Err(Diagnostic::new(format!(
            "`{name}` takes {}, not {}",
            if is_map { "a MAP" } else { "an ARRAY" },
            args[at].type_name()
        ))),
    };
    let common_type_of = |args: Vec<Typed>| {
        let (_, kind) = unified(args)?;
        kind.ok_or_else(|| {
            Diagnostic::new(format!("this `{name}` has no type"))
                .with_help("write CAST(NULL AS type)")
        })
    };
    // Each of these fails unless the argument is an array, or a map.
    let array_element = |at| element_type(at, false);
    let map_value = |at| element_type(at, true);
    Ok(Some(match name {
        "split" | "json_keys" => Type::Array(Type::Text.into()),
        "split_to_map" => Type::Map(Type::Text.into()),
        "to_json_string" => Type::Text,
        "generate_series" => Type::Array(common_type_of(args.into())?.into()),
        "map" => {
            Type::Map(common_type_of(args.iter().skip(1).step_by(2).cloned().collect())?.into())
        }
        "as_map" => array_element(0).and(array_element(1)).map(Type::Map)?,
        "map_keys" => map_value(0).map(|_| Type::Array(Type::Text.into()))?,
        "map_values" => Type::Array(map_value(0)?),
        "map_union" => map_value(0).and(common_type_of(args.into()))?,
        "array_concat" | "array_union" | "array_intersect" | "array_except" => {
            array_element(0).and(common_type_of(args.into()))?
        }
        "array_distinct" | "array_remove" | "array_sort" | "slice" => {
            Type::Array(array_element(0)?)
        }
        "array_min" | "array_max" => *array_element(0)?,
        "array_length" => array_element(0).map(|_| Type::Int)?,
        "array_contains" => array_element(0).map(|_| Type::Boolean)?,
        "array_join" => array_element(0).map(|_| Type::Text)?,
        _ => return Ok(None),
    }))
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
            // A guest returns a DATE as a row holds it, and `CAST` cannot name a decimal this large.
            Type::Date | Type::Decimal(39.., _) | Type::Decimal(_, 29..) => result,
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
        let kind = match (call.aggregate, digits(&given)) {
            (AggregateFunction::Count | AggregateFunction::CountDistinct, _) => Type::BigInt,
            (
                AggregateFunction::Sum | AggregateFunction::Avg | AggregateFunction::Percentile(_),
                None,
            ) if given != Type::Double => {
                return Err(Diagnostic::new(format!("`{name}` takes a number, not {given}"))
                    .with_help("convert it with CAST(… AS DOUBLE)"));
            }
            (AggregateFunction::Sum, Some(digits)) if matches!(given, Type::Decimal(..)) => {
                decimal(MAX_PRECISION, digits.scale)
            }
            (AggregateFunction::Sum, Some(_)) => Type::BigInt,
            (AggregateFunction::Avg | AggregateFunction::Percentile(_), _) => Type::Double,
            (
                AggregateFunction::Collect
                | AggregateFunction::CollectSet
                | AggregateFunction::TopK(_),
                _,
            ) => Type::Array(given.into()),
            _ => given,
        };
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
