//! Calls guests' scalar functions for a whole batch, before its records are evaluated one by one.
//!
//! An expression is evaluated for each record as far as its first call that has no answer yet. The arguments
//! of those calls go to the guest together, and that is repeated until no call is left. So a function gets
//! exactly the arguments that it would get record by record: none from a `CASE` branch that is not taken, or
//! from a record that the filter drops.

use std::mem;

use anyhow::Result;

use super::eval::{Evaluator, GuestCall, GuestCalls, LabeledExpr};
use super::{GuestCaller, Scratch, Value};
use crate::fields::reader::{FieldCounter, FieldTree, SavedField};
use crate::record::{Record, Strings};

/// One call of a guest carries about this many bytes of arguments at most.
const MAX_CALL_BYTES: usize = 1 << 20;

/// What has been worked out ahead for the records of the present batch.
#[derive(Debug, Default)]
pub struct BatchAnswers {
    /// For each record, the answer at each of the step's call sites.
    answers: Vec<Option<Value<'static>>>,
    call_sites: usize,
    /// For each record, where each of its fields was found, so that no value is searched twice.
    fields: Vec<SavedField>,
    field_count: usize,
    /// The index of the record that is evaluated next.
    next_record: Option<usize>,
}

impl BatchAnswers {
    pub fn select(&mut self, record: usize) {
        self.next_record = Some(record).filter(|_| !self.answers.is_empty());
    }

    /// Gives an evaluator what is known of the record that was last selected, if there is one.
    #[inline]
    pub fn hand_to<'s>(&'s mut self, evaluator: &mut Evaluator<'_, 's>) -> Result<()> {
        let Some(record) = self.next_record.take() else { return Ok(()) };
        evaluator.answers = &self.answers[record * self.call_sites..][..self.call_sites];
        evaluator.reader.restore(&self.fields[record * self.field_count..][..self.field_count])
    }
}

/// Fills a step's [`BatchAnswers`]. Records are known by their index in the batch.
pub struct BatchCaller<'a, 's> {
    records: Vec<Record<'a>>,
    fields: &'a FieldTree,
    counters: &'s mut Vec<FieldCounter>,
    known: &'s mut BatchAnswers,
    guests: &'s mut dyn GuestCaller,
}

/// The arguments that wait to be sent for one call site, and the record that each is from.
struct Pending<'a> {
    call: &'a GuestCall,
    arguments: Strings,
    records: Vec<usize>,
}

impl<'a, 's> BatchCaller<'a, 's> {
    /// Starts a batch, in which `None` is a record that the step will not evaluate. Returns the indexes of
    /// the other records too.
    pub fn new(
        records: impl Iterator<Item = Option<Record<'a>>>,
        fields: &'a FieldTree,
        call_sites: usize,
        Scratch { counters, answers: known, .. }: &'s mut Scratch,
        guests: &'s mut dyn GuestCaller,
    ) -> (Self, Vec<usize>) {
        let mut evaluated = Vec::new();
        let records = Vec::from_iter(records.enumerate().map(|(index, record)| {
            evaluated.extend(record.map(|_| index));
            record.unwrap_or_default()
        }));
        *known = BatchAnswers {
            answers: vec![None; records.len() * call_sites],
            call_sites,
            fields: vec![SavedField::default(); records.len() * fields.len()],
            field_count: fields.len(),
            next_record: None,
        };
        (Self { records, fields, counters, known, guests }, evaluated)
    }

    /// Makes every call that `expression` needs for these records.
    pub fn call(&mut self, expression: &'a LabeledExpr, records: &[usize]) -> Result<()> {
        let mut waiting = records.to_vec();
        for _ in 0..expression.expr.guest_call_count() {
            let mut pending = Vec::<Pending>::new();
            for record in mem::take(&mut waiting) {
                let unanswered = self.evaluate(record, |evaluator| {
                    evaluator.calls = GuestCalls::Collected(None);
                    // An error here is raised again when the record is evaluated in its turn.
                    let _ = evaluator.eval_exactly(&expression.expr);
                    mem::take(&mut evaluator.calls)
                })?;
                let GuestCalls::Collected(Some((call, arguments))) = unanswered else { continue };
                waiting.push(record);
                let site = match pending.iter_mut().find(|site| site.call.site == call.site) {
                    Some(site) => site,
                    None => pending.push_mut(Pending {
                        call,
                        arguments: Strings::default(),
                        records: Vec::new(),
                    }),
                };
                site.arguments.push(&arguments);
                site.records.push(record);
                if site.arguments.size() >= MAX_CALL_BYTES {
                    expression.eval_with(|_| self.send(site))?;
                }
            }
            for site in pending.iter_mut().filter(|site| !site.records.is_empty()) {
                expression.eval_with(|_| self.send(site))?;
            }
        }
        Ok(())
    }

    /// Keeps the records for which `filter` is true. Its own calls must have been made.
    pub fn retain(&mut self, filter: &'a LabeledExpr, records: &mut Vec<usize>) -> Result<()> {
        for record in mem::take(records) {
            if self
                .evaluate(record, |evaluator| evaluator.is_true(&filter.expr).unwrap_or(false))?
            {
                records.push(record);
            }
        }
        Ok(())
    }

    fn evaluate<T>(
        &mut self,
        record: usize,
        run: impl FnOnce(&mut Evaluator<'a, '_>) -> T,
    ) -> Result<T> {
        let BatchAnswers { answers, call_sites, fields, field_count, .. } = self.known;
        let saved = &mut fields[record * *field_count..][..*field_count];
        let mut evaluator =
            Evaluator::new(self.records[record], self.fields, self.counters, self.guests);
        evaluator.answers = &answers[record * *call_sites..][..*call_sites];
        evaluator.reader.restore(saved)?;
        let result = run(&mut evaluator);
        evaluator.reader.save(saved);
        Ok(result)
    }

    fn send(&mut self, Pending { call, arguments, records }: &mut Pending<'_>) -> Result<()> {
        let answers = self.guests.call(call.function, mem::take(arguments))?;
        for (record, answer) in records.drain(..).zip(answers.iter()) {
            self.known.answers[record * self.known.call_sites + call.site] =
                Some(call.read_answer(answer)?);
        }
        Ok(())
    }
}
