//! How a crate names its functions.

use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::bindings::aggregator::{Folded, Work};
use crate::bindings::types::Strings;
use crate::fold::{OnMerge, OnRetract, fold};
use crate::instance::{Handler, Instance, OnRecord, OnTimer};
use crate::migration::OnMigrate;
use crate::{Aggregator, Merge, Result, Retract, scalar};

/// Exports functions under the names that a manifest calls them by. Use it once in a crate.
///
/// | Line | Exports |
/// |---|---|
/// | `"name" => function` | A processor, for a step's `process` |
/// | `"name" => function { on_timer: handler }` | One that sets timers. The two share one type of config |
/// | `"name" => function { state_version: 2, migrate: function }` | One whose stores have changed; see [`crate::Entry`]. These go after any `on_timer` |
/// | `aggregator "name" => Type` | An [`Aggregator`], with [`Merge`] and [`Retract`] if it implements them |
/// | `scalar "name" => function` | A `fn(T) -> Result<U>` over serde types. `T` is a tuple if it takes several arguments |
///
/// Expressions call aggregators and scalar functions with `_` for each `-` in the name.
///
/// ```
/// use weir_sdk::{Context, Record, Result, Timer};
///
/// fn copy(record: Record, cx: &Context) -> Result {
///     cx.emit(record);
///     Ok(())
/// }
///
/// fn remind(record: Record, cx: &Context) -> Result {
///     cx.event_timers().set(record.timestamp() + 60_000);
///     Ok(())
/// }
///
/// fn ring(timer: Timer, cx: &Context) -> Result {
///     cx.emit(timer.record().with_value("a minute has passed"));
///     Ok(())
/// }
///
/// fn distance((x, y): (f64, f64)) -> Result<f64> {
///     Ok(x.hypot(y))
/// }
///
/// weir_sdk::export! {
///     "copy" => copy,
///     "remind-later" => remind { on_timer: ring },
///     scalar "distance" => distance,
/// }
/// # fn main() {}
/// ```
#[macro_export]
macro_rules! export {
    ($($($kind:ident)? $name:literal => $item:path $({ $($options:tt)* })?),+ $(,)?) => {
        #[unsafe(no_mangle)]
        fn weir_sdk_exports() -> ::std::vec::Vec<$crate::Export> {
            ::std::vec![$($crate::export!(@line [$($kind)?] $name, $item, $($($options)*)?)),+]
        }
    };
    (@line [] $name:literal, $on_record:path,) => {
        $crate::Export::processor($name, $on_record, ::std::option::Option::None)
    };
    (@line [] $name:literal, $on_record:path, on_timer: $on_timer:path $(,)?) => {
        $crate::Export::processor($name, $on_record, ::std::option::Option::Some($on_timer))
    };
    (@line [] $name:literal, $on_record:path, $(on_timer: $on_timer:path,)?
        state_version: $version:expr, migrate: $migrate:path $(,)?) => {
        $crate::export!(@line [] $name, $on_record, $(on_timer: $on_timer)?)
            .migrating($version, $migrate)
    };
    (@line [aggregator] $name:literal, $type:path,) => {{
        #[allow(unused_imports)]
        use $crate::Unimplemented as _;
        let merge = $crate::Implemented::<$type>::MERGE;
        let retract = $crate::Implemented::<$type>::RETRACT;
        $crate::Export::aggregator::<$type>($name, merge, retract)
    }};
    (@line [scalar] $name:literal, $function:path,) => {
        $crate::Export::scalar($name, $function)
    };
    (@line [$($kind:ident)?] $name:literal, $($rest:tt)*) => {
        ::std::compile_error!(::std::concat!(
            "cannot export `", $name, "`: expected `NAME => function`, ",
            "`NAME => function { on_timer: handler, state_version: N, migrate: function }`, ",
            "`aggregator NAME => Type` or `scalar NAME => function`"
        ))
    };
}

/// The feature that lets the host send arguments that are not JSON.
const TYPED_ARGUMENTS: &str = "typed-arguments";

/// One line of [`export!`], with its types erased. Public only for that macro.
pub struct Export {
    pub(crate) name: &'static str,
    pub(crate) kind: &'static str,
    pub(crate) features: Vec<String>,
    pub(crate) migrate: Option<OnMigrate>,
    pub(crate) open: Box<dyn FnOnce() -> Result<Function>>,
}

/// An open function.
pub enum Function {
    Processor(Box<dyn Handler>),
    Aggregator(Box<Call<Work, Folded>>),
    Scalar(Box<Call<Strings, Strings>>),
}

type Call<In, Out> = dyn Fn(&In) -> Result<Out>;

impl Export {
    /// Describes a processor without opening it.
    pub fn processor<C: DeserializeOwned + 'static>(
        name: &'static str,
        on_record: OnRecord<C>,
        on_timer: Option<OnTimer<C>>,
    ) -> Self {
        let features = Vec::from_iter(on_timer.map(|_| "timers".into()));
        let open = move || Ok(Function::Processor(Box::new(Instance::open(on_record, on_timer)?)));
        Self { name, kind: "processor", features, migrate: None, open: Box::new(open) }
    }

    /// Adds a processor's state version.
    pub fn migrating(mut self, version: u32, migrate: OnMigrate) -> Self {
        self.features.push(format!("state-version={version}"));
        Self { migrate: Some(migrate), ..self }
    }

    /// Describes an aggregator.
    pub fn aggregator<A: Aggregator>(
        name: &'static str,
        merge: Option<OnMerge<A>>,
        retract: Option<OnRetract<A>>,
    ) -> Self {
        let features = merge.map(|_| "merge").into_iter().chain(retract.map(|_| "retract"));
        let open =
            move || Ok(Function::Aggregator(Box::new(move |work| fold(work, merge, retract))));
        let features = features.chain([TYPED_ARGUMENTS]).map(String::from).collect();
        Self { name, kind: "aggregator", features, migrate: None, open: Box::new(open) }
    }

    /// Describes a scalar function.
    pub fn scalar<T: DeserializeOwned + 'static, U: Serialize + 'static>(
        name: &'static str,
        function: fn(T) -> Result<U>,
    ) -> Self {
        let open =
            move || Ok(Function::Scalar(Box::new(move |values| scalar::call(function, values))));
        let features = vec![TYPED_ARGUMENTS.into()];
        Self { name, kind: "scalar", features, migrate: None, open: Box::new(open) }
    }
}

/// The optional operations of an aggregator. Public only for [`export!`].
///
/// An inherent constant hides a trait's of the same name, but only where its bounds hold. So for a
/// concrete `A`, each of these is the operation if there is one, and else that of [`Unimplemented`].
pub struct Implemented<A>(PhantomData<A>);

impl<A: Merge> Implemented<A> {
    /// The aggregator's `merge`.
    pub const MERGE: Option<OnMerge<A>> = Some(A::merge);
}

impl<A: Retract> Implemented<A> {
    /// The aggregator's `retract`.
    pub const RETRACT: Option<OnRetract<A>> = Some(A::retract);
}

/// What [`Implemented`] falls back on. Public only for [`export!`].
pub trait Unimplemented<A: Aggregator> {
    /// No `merge`.
    const MERGE: Option<OnMerge<A>> = None;
    /// No `retract`.
    const RETRACT: Option<OnRetract<A>> = None;
}

impl<A: Aggregator> Unimplemented<A> for Implemented<A> {}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Context, Record, Timer};

    #[derive(Default, serde::Serialize, serde::Deserialize)]
    struct Idle<const MERGES: bool, const RETRACTS: bool>;

    impl<const M: bool, const R: bool> Aggregator for Idle<M, R> {
        type Value = ();

        fn add(&mut self, (): ()) -> Result {
            Ok(())
        }

        fn finish(&self) -> Result<impl Serialize> {
            Ok(())
        }
    }

    impl<const R: bool> Merge for Idle<true, R> {
        fn merge(&mut self, _: Self) -> Result {
            Ok(())
        }
    }

    impl<const M: bool> Retract for Idle<M, true> {
        fn retract(&mut self, (): ()) -> Result {
            Ok(())
        }
    }

    fn on_record(_: Record, _: &Context) -> Result {
        Ok(())
    }

    fn on_timer(_: Timer, _: &Context) -> Result {
        Ok(())
    }

    fn migrate(_: &mut crate::Entry) -> Result {
        Ok(())
    }

    export! {
        "plain" => on_record,
        "timed" => on_record { on_timer: on_timer, },
        "later" => on_record { on_timer: on_timer, state_version: 3, migrate: migrate },
        aggregator "adds" => Idle<false, false>,
        aggregator "merges" => Idle<true, false>,
        aggregator "retracts" => Idle<false, true>,
        aggregator "both" => Idle<true, true>,
        scalar "same" => Result::<u8>::Ok,
    }

    #[test]
    fn lists_each_function_with_its_kind_and_features() {
        let line =
            |export: Export| format!("{} {} {:?}", export.kind, export.name, export.features);
        assert_eq!(
            Vec::from_iter(weir_sdk_exports().into_iter().map(line)),
            [
                r#"processor plain []"#,
                r#"processor timed ["timers"]"#,
                r#"processor later ["timers", "state-version=3"]"#,
                r#"aggregator adds ["typed-arguments"]"#,
                r#"aggregator merges ["merge", "typed-arguments"]"#,
                r#"aggregator retracts ["retract", "typed-arguments"]"#,
                r#"aggregator both ["merge", "retract", "typed-arguments"]"#,
                r#"scalar same ["typed-arguments"]"#,
            ]
        );
    }
}
