//! The types of functions: built in, aggregate, and guests'.

use weir_model::diagnostic::Diagnostic;
use weir_model::expr::Aggregate;
use weir_model::expr::terms::{AggregateTerm, BOOL, Kinds, NUMBER, TEXT, TIME};
use weir_model::types::Type;

use super::operations::{call, concatenation, list, unified};
use super::types::{Typed, decimal, digits, is_assignable};
use super::{OWN_FUNCTIONS, Row, Typer};
use crate::sql::Outcome;

/// `gives` is all that a manifest knows of its result.
pub fn builtin(name: &str, gives: Kinds, args: Vec<Typed>) -> Outcome<Typed> {
    let first = args.first().and_then(|arg| arg.kind.clone());
    let exact = |kind| Ok(call(name, args.iter().cloned().map(Typed::exact), kind));
    match name {
        "||" => Ok(concatenation(&args[0].clone().exact(), &args[1].clone().exact())),
        "nullif" | "greatest" | "least" => {
            unified(args).map(|(args, kind)| Typed { kind, ..call(name, args, Type::Boolean) })
        }
        "abs" | "floor" | "ceil" | "round" | "trunc" => {
            let is_whole = matches!(name, "round" | "trunc") && args.len() == 1;
            let kind = match first.unwrap_or(Type::Int) {
                Type::Double if is_whole => Type::BigInt,
                Type::Decimal(precision, scale) => {
                    decimal(precision - scale + 1, if is_whole { 0 } else { scale })
                }
                same => same,
            };
            // A DOUBLE comes back from these as whatever number is nearest.
            exact(kind.clone()).map(|it| Typed { is_stored: kind == Type::Double, ..it })
        }
        "from_days" | "parse_date" => exact(Type::Date),
        "timestampadd" | "timestampsub"
            if args[2].kind == Some(Type::Date)
                && ["'day'", "'week'", "'month'", "'year'"].contains(&&*args[0].text) =>
        {
            exact(Type::Date)
        }
        "unix_timestamp" | "stringtotimestamp" | "timestampdiff" => exact(Type::BigInt),
        "sqrt" | "cbrt" | "exp" | "ln" | "log10" | "power" | "pi" | "sin" | "cos" | "tan"
        | "asin" | "acos" | "atan" | "atan2" | "degrees" | "radians" | "geo_distance" => {
            exact(Type::Double)
        }
        _ if let Some(kind) = collection(name, &args)? => {
            Ok(Typed { is_stored: true, ..call(name, args.into_iter().map(Typed::stored), kind) })
        }
        _ if gives == BOOL => exact(Type::Boolean),
        _ if gives == NUMBER => exact(Type::Int),
        _ if gives == TEXT => exact(Type::Text),
        _ if gives == TIME => exact(Type::Timestamp),
        _ => Err(Diagnostic::unsupported(format_args!("`{name}`"))),
    }
}

/// The type of a function that makes or takes arrays or maps, if it is one.
fn collection(name: &str, args: &[Typed]) -> Outcome<Option<Type>> {
    let item = |at: usize, is_map: bool| match (&args[at].kind, is_map) {
        (Some(Type::Array(item)), false) | (Some(Type::Map(item)), true) => Ok(item.clone()),
        _ => Err(Diagnostic::new(format!(
            "`{name}` takes {}, not {}",
            if is_map { "a MAP" } else { "an ARRAY" },
            args[at].type_name()
        ))),
    };
    let of_all = |args: Vec<Typed>| {
        unified(args)?.1.ok_or_else(|| {
            Diagnostic::new(format!("this `{name}` has no type"))
                .with_help("write CAST(NULL AS type)")
        })
    };
    Ok(Some(match name {
        "split" | "json_keys" => Type::Array(Type::Text.into()),
        "split_to_map" => Type::Map(Type::Text.into()),
        "to_json_string" => Type::Text,
        "generate_series" => Type::Array(of_all(args.into())?.into()),
        "map" => Type::Map(of_all(args.iter().skip(1).step_by(2).cloned().collect())?.into()),
        "as_map" => item(0, false).and(item(1, false)).map(Type::Map)?,
        "map_keys" => item(0, true).map(|_| Type::Array(Type::Text.into()))?,
        "map_values" => Type::Array(item(0, true)?),
        "map_union" => item(0, true).and(of_all(args.into()))?,
        "array_concat" | "array_union" | "array_intersect" | "array_except" => {
            item(0, false).and(of_all(args.into()))?
        }
        "array_distinct" | "array_remove" | "array_sort" | "slice" => Type::Array(item(0, false)?),
        "array_min" | "array_max" => *item(0, false)?,
        "array_length" => item(0, false).map(|_| Type::Int)?,
        "array_contains" => item(0, false).map(|_| Type::Boolean)?,
        "array_join" => item(0, false).map(|_| Type::Text)?,
        _ => return Ok(None),
    }))
}

impl Typer<'_> {
    /// `filter` follows the call.
    pub(super) fn guest(
        &mut self,
        number: usize,
        args: Vec<Typed>,
        filter: &str,
    ) -> Outcome<Typed> {
        let function = &self.functions[number];
        if let Some(takes) = &function.takes
            && !(takes.len() == args.len()
                && args.iter().zip(takes).all(|(arg, due)| is_assignable(arg.kind.as_ref(), due)))
        {
            let [takes, given] = [
                Vec::from_iter(takes.iter().map(Type::to_string)),
                args.iter().map(Typed::type_name).collect(),
            ]
            .map(|it| it.join(", "));
            return Err(Diagnostic::new(format!(
                "`{}` takes ({takes}), not ({given})",
                function.name.it
            )));
        }
        self.called.insert(number);
        let text = format!(
            "\"{}\"({}){filter}",
            function.export.replace('"', "\"\""),
            list(args.into_iter().map(Typed::stored))
        );
        let answer = Typed::in_row(text, function.returns.clone());
        Ok(match &function.returns {
            Type::Date | Type::Decimal(39.., _) | Type::Decimal(_, 29..) => answer,
            kind => answer.cast(kind),
        })
    }

    pub(super) fn aggregate(&mut self, call: &AggregateTerm) -> Outcome<Typed> {
        let name = call.spelling.split('(').next().unwrap_or_default().trim_matches('"');
        if !matches!(self.row, Row::Grouped(_)) {
            return Err(Diagnostic::new(format!("the aggregate `{name}` cannot be used here"))
                .with_help("aggregates go in SELECT and HAVING, and never inside one another"));
        }
        let filter = call.filter.as_ref().map(|filter| self.plain(filter)).transpose()?;
        let filter = filter.map(|it| format!(" FILTER (WHERE {})", it.text)).unwrap_or_default();
        let mut values =
            call.values.iter().map(|value| self.plain(value)).collect::<Outcome<Vec<_>>>()?;
        if let Aggregate::Guest(number) = call.aggregate {
            return self.guest(number - OWN_FUNCTIONS.len(), values, &filter);
        }
        self.builtins.insert(name.into());
        let (value, payload) = (
            values.remove(0),
            call.payload.as_ref().map(|it| self.plain(it)).transpose()?.map(Typed::stored),
        );
        let given = payload.as_ref().unwrap_or(&value).kind.clone().unwrap_or(Type::Int);
        let kind = match (call.aggregate, digits(&given)) {
            (Aggregate::Count | Aggregate::CountDistinct, _) => Type::BigInt,
            (Aggregate::Sum | Aggregate::Avg | Aggregate::Percentile(_), None)
                if given != Type::Double =>
            {
                return Err(Diagnostic::new(format!("`{name}` takes a number, not {given}"))
                    .with_help("convert it with CAST(… AS DOUBLE)"));
            }
            (Aggregate::Sum, Some((_, scale))) if matches!(given, Type::Decimal(..)) => {
                decimal(38, scale)
            }
            (Aggregate::Sum, Some(_)) => Type::BigInt,
            (Aggregate::Avg | Aggregate::Percentile(_), _) => Type::Double,
            (Aggregate::Collect | Aggregate::CollectSet | Aggregate::TopK(_), _) => {
                Type::Array(given.into())
            }
            _ => given,
        };
        let is_sum = matches!(call.aggregate, Aggregate::Sum | Aggregate::Avg);
        let value = if is_sum { value.exact() } else { value.stored() }.text;
        let args = match (call.aggregate, payload.map(|it| it.text)) {
            _ if call.spelling == "count(*)" => "*".into(),
            (Aggregate::TopK(count), payload) => format!(
                "{value}, {count}{}",
                payload.map(|it| format!(", {it}")).unwrap_or_default()
            ),
            (Aggregate::Percentile(share), _) if name != "median" => format!("{value}, {share}"),
            (_, Some(payload)) => format!("{payload}, {value}"),
            _ => value,
        };
        Ok(Typed::in_row(format!("{name}({args}){filter}"), kind))
    }
}
