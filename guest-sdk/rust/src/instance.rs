//! An open processor: turns the host's batches into one call a record.

use std::cell::{Cell, RefCell};

use bumpalo::Bump;
use serde::de::DeserializeOwned;

use crate::bindings::processor::Inputs;
use crate::bindings::{config, emit, state};
use crate::handles::Handles;
use crate::outbox::Outbox;
use crate::stores::Stores;
use crate::{Context, Record, Result, Timer, TimerKind, batch, json};

pub type OnRecord<C> = fn(Record, &Context<C>) -> Result;
pub type OnTimer<C> = fn(Timer, &Context<C>) -> Result;

/// An [`Instance`] of any config type. Both methods return how many inputs they handled.
pub trait Handler {
    fn process(&mut self, inputs: &Inputs) -> Result<u32>;
    fn fire(&mut self, kind: TimerKind, timers: &Inputs) -> Result<u32>;
}

/// What every [`Context`] of an instance shares.
pub struct Step {
    pub name: String,
    pub partition: u32,
    pub sources: Vec<String>,
    pub store_handles: Handles,
    pub stores: Stores,
    pub outputs: Handles,
    pub outbox: RefCell<Outbox>,
    /// Where a value is encoded on its way to a store.
    pub scratch: RefCell<Vec<u8>>,
    /// How many inputs of this batch may be handled. A timer that falls due lowers it.
    pub input_limit: Cell<u32>,
}

pub struct Instance<C> {
    on_record: OnRecord<C>,
    on_timer: Option<OnTimer<C>>,
    config: C,
    step: Step,
    /// Holds the bytes that changed records point to, for the length of one input.
    arena: Bump,
}

impl<C: DeserializeOwned> Instance<C> {
    pub fn open(on_record: OnRecord<C>, on_timer: Option<OnTimer<C>>) -> Result<Self> {
        let config = json::decode_config(&config::json())?;
        let step = Step {
            name: config::step(),
            partition: config::partition(),
            sources: config::sources(),
            store_handles: Handles::new(state::open),
            stores: Stores::default(),
            outputs: Handles::new(emit::open),
            outbox: RefCell::default(),
            scratch: RefCell::default(),
            input_limit: Cell::new(0),
        };
        Ok(Self { on_record, on_timer, config, step, arena: Bump::new() })
    }
}

impl<C> Instance<C> {
    fn for_each(
        &mut self,
        inputs: &Inputs,
        handle: impl Fn(Record, &Context<C>) -> Result,
    ) -> Result<u32> {
        let Self { config, step, arena, .. } = self;
        // A call that failed leaves its emits behind, and they must never be sent.
        step.outbox.get_mut().clear();
        step.stores.begin_call();
        step.input_limit.set(u32::MAX);

        let keys = batch::unpack(&inputs.records).map(|fields| fields.key.unwrap_or_default());
        let keys = Vec::from_iter(keys);
        let mut input = 0;
        let records = batch::unpack(&inputs.records);
        for ((fields, &clock), &source) in records.zip(&inputs.clocks).zip(&inputs.sources) {
            if input >= step.input_limit.get() {
                break;
            }
            arena.reset();
            let record = Record { fields, source: &step.sources[source as usize], arena };
            let keys = &keys[input as usize..];
            handle(record, &Context { step, config, input, keys, clock })?;
            input += 1;
        }
        step.stores.end_call();
        step.outbox.get_mut().send();
        Ok(input)
    }
}

impl<C> Handler for Instance<C> {
    fn process(&mut self, inputs: &Inputs) -> Result<u32> {
        self.for_each(inputs, self.on_record)
    }

    fn fire(&mut self, kind: TimerKind, timers: &Inputs) -> Result<u32> {
        let on_timer = self.on_timer.ok_or("a timer fired, but the processor has no `on_timer`")?;
        self.for_each(timers, |record, cx| on_timer(Timer { kind, record }, cx))
    }
}
