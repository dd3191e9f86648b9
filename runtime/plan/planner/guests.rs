//! Binds a step to the functions of its component.

use std::sync::Arc;

use toml::Spanned;

use weir_model::diagnostic::Diagnostic;
use weir_model::expr::{self, Aggregation, GuestSignature};
use weir_model::guest::{Function, FunctionKind, StepConfig};

use super::graph::Owner;
use crate::manifest::document::{Document, Step};
use crate::manifest::topic_formats::Endpoint;
use crate::topology::operators::GuestSpec;

/// The guest functions that the owner's expressions can call, as the expression compiler takes them.
pub(super) fn signatures(owner: &Owner) -> Vec<GuestSignature> {
    let functions = owner.guest.iter().flat_map(|guest| &guest.functions);
    let signature = |function: &Function| GuestSignature {
        name: function.name.clone(),
        is_aggregator: function.kind == FunctionKind::Aggregator,
    };
    functions.map(signature).collect()
}

/// Refuses an aggregate function that lacks an operation which the step needs. `retracts` says that the
/// input has retractions, and `merges` that the windows are sessions, which can merge.
pub(super) fn check_aggregate_functions(
    owner: &Owner,
    aggregation: &Aggregation,
    retracts: bool,
    merges: bool,
) -> Result<(), Diagnostic> {
    use expr::AggregateFunction::{Earliest, Guest, Latest};

    for call in aggregation.calls() {
        let refuse = |message: String, help| {
            Err(Diagnostic::new(message).with_span(&call.span).with_help(help))
        };
        match (call.aggregate, &owner.guest) {
            (Earliest { by_arrival: true } | Latest { by_arrival: true }, _) if retracts => {
                let message = "the input has updates or retractions, and so no order of arrival";
                return refuse(
                    message.into(),
                    "use `earliest` or `latest`, which go by event time",
                );
            }
            (Guest(function), Some(guest)) => {
                let function = &guest.functions[function];
                let name = &function.name;
                if retracts && !function.has_feature("retract") {
                    let message = format!(
                        "the input has updates or retractions, but `{name}` cannot retract"
                    );
                    return refuse(
                        message,
                        "give the aggregator a `retract`, or read the input `as = \"stream\"`",
                    );
                }
                if merges && !function.has_feature("merge") {
                    let message = format!("sessions can join up, but `{name}` cannot merge");
                    return refuse(message, "give the aggregator a `merge`");
                }
            }
            _ => {}
        }
    }
    Ok(())
}

/// The guest of a step, if the step has a component that it may call.
pub(super) fn step_guest<'f>(
    document: &Document,
    name: &str,
    step: &Step,
    functions: impl Fn(&str) -> &'f [Function],
) -> Result<Option<Arc<GuestSpec>>, Diagnostic> {
    let Some(component) = document.component_of(step) else { return Ok(None) };
    let of_kind = |kinds: &'static [FunctionKind]| {
        functions(component.get_ref()).iter().filter(|function| kinds.contains(&function.kind))
    };
    let processors = || of_kind(&[FunctionKind::Processor]);
    let processor = step.process.as_ref().map(|wanted| {
        processors().find(|function| &function.name == wanted.get_ref()).ok_or_else(|| {
            Diagnostic::at(wanted, format!("{component} has no processor named `{wanted}`"))
                .suggest(wanted.get_ref(), processors().map(|function| function.name.as_str()))
        })
    });
    let processor = processor.transpose()?;
    let stores = step.stores.0.keys().map(|name| name.0.clone());
    Ok(Some(Arc::new(GuestSpec {
        component: component.get_ref().clone(),
        config: Arc::new(StepConfig {
            step: name.to_owned(),
            json: to_json(&toml::Value::Table(step.config.clone())).to_string(),
            sources: step.input_names(),
            stores: stores.chain(step.tables.iter().map(|name| name.get_ref().clone())).collect(),
            outputs: step.outputs.iter().map(|name| name.0.clone()).collect(),
            has_timers: processor.is_some_and(|function| function.has_feature("timers")),
            state_version: processor.map_or(1, Function::state_version),
        }),
        limits: document.limits_of(&step.limits),
        functions: match &step.calls {
            None => of_kind(&[FunctionKind::Aggregator, FunctionKind::Scalar]).cloned().collect(),
            Some(calls) => {
                let find = |(name, &kind)| {
                    find_function(name, kind, component, functions(component.get_ref()))
                };
                calls.iter().map(find).collect::<Result<_, _>>()?
            }
        },
    })))
}

/// The guest of a source or a sink, if one decodes or encodes its values.
pub(super) fn codec_guest<'f>(
    document: &Document,
    endpoint: &Endpoint,
    functions: impl Fn(&str) -> &'f [Function],
) -> Result<Option<Arc<GuestSpec>>, Diagnostic> {
    let Some((name, component)) = endpoint.function.as_ref().zip(endpoint.component) else {
        return Ok(None);
    };
    let config = StepConfig {
        step: endpoint.name.get_ref().0.clone(),
        json: "{}".into(),
        state_version: 1,
        ..StepConfig::default()
    };
    Ok(Some(Arc::new(GuestSpec {
        component: component.get_ref().clone(),
        config: Arc::new(config),
        limits: document.limits_of(&document.limits),
        functions: vec![find_function(
            name,
            FunctionKind::Scalar,
            component,
            functions(component.get_ref()),
        )?],
    })))
}

/// Finds a function of a component by name. As in an expression, case does not matter and `_` stands for `-`,
/// but an exact match wins.
fn find_function(
    wanted: &Spanned<String>,
    kind: FunctionKind,
    component: &Spanned<String>,
    functions: &[Function],
) -> Result<Function, Diagnostic> {
    let normalize = |name: &str| name.to_lowercase().replace('-', "_");
    let noun = |kind| match kind {
        FunctionKind::Processor => "a processor",
        FunctionKind::Aggregator => "an aggregate function",
        FunctionKind::Scalar => "a scalar function",
    };
    let candidates = functions
        .iter()
        .filter(|function| normalize(&function.name) == normalize(wanted.get_ref()));
    match candidates.max_by_key(|function| function.name == *wanted.get_ref()) {
        Some(function) if function.kind == kind => Ok(function.clone()),
        Some(other) => Err(Diagnostic::at(
            wanted,
            format!("`{wanted}` is {}, and not {}", noun(other.kind), noun(kind)),
        )),
        None => {
            Err(Diagnostic::at(wanted, format!("{component} has no function named `{wanted}`"))
                .suggest(
                    wanted.get_ref(),
                    functions
                        .iter()
                        .filter(|function| function.kind == kind)
                        .map(|function| &*function.name),
                ))
        }
    }
}

/// Converts a step's `config` to JSON. Date-times become strings, which serde alone would not make them.
fn to_json(value: &toml::Value) -> serde_json::Value {
    match value {
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Array(items) => items.iter().map(to_json).collect(),
        toml::Value::Table(table) => {
            table.iter().map(|(key, value)| (key, to_json(value))).collect()
        }
        scalar => serde_json::json!(scalar),
    }
}
