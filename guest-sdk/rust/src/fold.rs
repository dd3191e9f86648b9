//! An open aggregator: does the host's list of operations.
//!
//! An accumulator is decoded when an operation first needs it, and encoded at the end if one
//! changed it, so neither cost grows with the number of values.

use crate::bindings::aggregator::{Folded, Operation, Work};
use crate::scalar::push_result;
use crate::{Aggregator, Result, arguments, json, strings};

pub type OnMerge<A> = fn(&mut A, A) -> Result;
pub type OnRetract<A> = fn(&mut A, <A as Aggregator>::Value) -> Result;

pub fn fold<A: Aggregator>(
    work: &Work,
    merge: Option<OnMerge<A>>,
    retract: Option<OnRetract<A>>,
) -> Result<Folded> {
    let values = Vec::from_iter(strings::unpack(&work.values));
    let mut slots = Vec::from_iter(strings::unpack(&work.accumulators).map(Slot::<A>::new));
    let mut results = strings::empty();

    let places = work.targets.iter().zip(&work.operands);
    for (operation, (&target, &operand)) in work.operations.iter().zip(places) {
        let (target, operand) = (target as usize, operand as usize);
        match operation {
            Operation::Add => slots[target].change()?.add(arguments::decode(values[operand])?)?,
            Operation::Retract => {
                let retract = retract.ok_or("the aggregator does not implement `Retract`")?;
                retract(slots[target].change()?, arguments::decode(values[operand])?)?;
            }
            Operation::Merge => {
                let merge = merge.ok_or("the aggregator does not implement `Merge`")?;
                let later = slots[operand].take()?;
                merge(slots[target].change()?, later)?;
            }
            Operation::Finish => push_result(&mut results, &slots[target].read()?.finish()?)?,
        }
    }

    let mut accumulators = strings::empty();
    for slot in slots {
        match slot.decoded.filter(|_| slot.changed) {
            Some(accumulator) => strings::push_json(&mut accumulators, &accumulator)
                .map_err(|error| format!("the accumulator cannot be written as JSON: {error}"))?,
            None => strings::push(&mut accumulators, slot.stored),
        }
    }
    Ok(Folded { accumulators, results })
}

/// One accumulator, for the length of a call.
struct Slot<'a, A> {
    /// Empty if it has had no value, which no JSON is.
    stored: &'a [u8],
    decoded: Option<A>,
    changed: bool,
}

impl<'a, A: Aggregator> Slot<'a, A> {
    fn new(stored: &'a [u8]) -> Self {
        Self { stored, decoded: None, changed: false }
    }

    fn read(&mut self) -> Result<&mut A> {
        match &mut self.decoded {
            Some(accumulator) => Ok(accumulator),
            none => Ok(none.insert(decode(self.stored)?)),
        }
    }

    fn change(&mut self) -> Result<&mut A> {
        self.changed = true;
        self.read()
    }

    /// Leaves the slot empty.
    fn take(&mut self) -> Result<A> {
        let Self { stored, decoded, .. } = std::mem::replace(self, Self::new(&[]));
        decoded.map_or_else(|| decode(stored), Ok)
    }
}

fn decode<A: Aggregator>(stored: &[u8]) -> Result<A> {
    if stored.is_empty() {
        return Ok(A::default());
    }
    json::decode_unseen(stored)
        .map_err(|error| format!("the stored accumulator is not the JSON expected: {error}").into())
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::Operation::{Add, Finish, Merge, Retract};
    use super::*;
    use crate::strings::{from_texts, to_texts};

    thread_local! {
        static DECODED: Cell<u32> = const { Cell::new(0) };
        static ENCODED: Cell<u32> = const { Cell::new(0) };
    }

    /// Spells out what was done to it, and counts its trips through serde.
    #[derive(Default)]
    struct Trace(String);

    impl Serialize for Trace {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            ENCODED.set(ENCODED.get() + 1);
            self.0.serialize(serializer)
        }
    }

    impl<'de> Deserialize<'de> for Trace {
        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            DECODED.set(DECODED.get() + 1);
            String::deserialize(deserializer).map(Self)
        }
    }

    impl Aggregator for Trace {
        type Value = u8;

        fn add(&mut self, value: u8) -> Result {
            if value == 0 {
                crate::bail!("zero");
            }
            self.0 += &format!("+{value}");
            Ok(())
        }

        fn finish(&self) -> Result<impl Serialize> {
            Ok(&self.0)
        }
    }

    fn work(accumulators: &[&str], values: &[&str], steps: &[(Operation, u32, u32)]) -> Work {
        Work {
            accumulators: from_texts(accumulators),
            values: from_texts(values),
            operations: steps.iter().map(|step| step.0).collect(),
            targets: steps.iter().map(|step| step.1).collect(),
            operands: steps.iter().map(|step| step.2).collect(),
        }
    }

    fn trace(work: &Work) -> Folded {
        let merge: OnMerge<Trace> = |trace, later| {
            trace.0 += &format!("({})", later.0);
            Ok(())
        };
        let retract: OnRetract<Trace> = |trace, value| {
            trace.0 += &format!("-{value}");
            Ok(())
        };
        fold(work, Some(merge), Some(retract)).unwrap()
    }

    #[test]
    fn does_operations_in_order() {
        let steps = [(Add, 0, 1), (Finish, 0, 0), (Add, 1, 1), (Retract, 0, 0), (Finish, 0, 0)];
        let folded = trace(&work(&[r#""+1""#, ""], &["1", "2"], &steps));
        assert_eq!(to_texts(&folded.results), [r#""+1+2""#, r#""+1+2-1""#]);
        assert_eq!(to_texts(&folded.accumulators), [r#""+1+2-1""#, r#""+2""#]);
    }

    #[test]
    fn a_merge_takes_the_operand_as_it_is_by_then_and_empties_it() {
        let steps = [(Add, 1, 0), (Merge, 0, 1), (Merge, 0, 2), (Merge, 0, 3)];
        let folded = trace(&work(&["", r#""+1""#, r#""+3""#, ""], &["2"], &steps));
        assert_eq!(to_texts(&folded.accumulators), [r#""(+1+2)(+3)()""#, "", "", ""]);
    }

    #[test]
    fn finishing_changes_nothing() {
        let folded = trace(&work(&["", r#" "+1""#], &[], &[(Finish, 0, 0), (Finish, 1, 0)]));
        assert_eq!(to_texts(&folded.results), [r#""""#, r#""+1""#]);
        assert_eq!(to_texts(&folded.accumulators), ["", r#" "+1""#]);
    }

    #[test]
    fn decodes_and_encodes_an_accumulator_once_at_most() {
        let steps = [(Add, 0, 0), (Finish, 0, 0), (Finish, 1, 0)].repeat(5);
        trace(&work(&[r#""changed""#, r#""read""#, r#""unused""#], &["1"], &steps));
        assert_eq!((DECODED.get(), ENCODED.get()), (2, 1));
    }

    #[test]
    fn says_what_failed() {
        let failure = |accumulator, value, operation| {
            let work = work(&["", accumulator], &[value], &[(operation, 1, 0)]);
            fold::<Trace>(&work, None, None).unwrap_err().to_string()
        };
        assert_eq!(failure("", "0", Add), "zero");
        assert_eq!(
            failure("", "null", Add),
            "the arguments are not those expected: invalid type: null, expected u8"
        );
        assert!(failure("7", "1", Add).starts_with("the stored accumulator is not"));
        assert!(failure("", "1", Merge).ends_with("`Merge`"));
        assert!(failure("", "1", Retract).ends_with("`Retract`"));
    }
}
