//! Keeps the schemas of a throwaway run, so that it registers nothing.

use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;

use super::{Published, SchemaBackend, Wanted};
use crate::codec::SchemaText;

/// No registry gives out an id with its top bit set.
const FIRST_ID: u32 = 1 << 31;

pub struct Scratch {
    real: Option<Arc<dyn SchemaBackend>>,
    own: Mutex<Vec<SchemaText>>,
}

impl Scratch {
    pub fn over(real: Option<Arc<dyn SchemaBackend>>) -> Self {
        Self { real, own: Mutex::default() }
    }
}

impl SchemaBackend for Scratch {
    fn fetch(&self, wanted: &Wanted) -> Result<Option<Published>> {
        if let &Wanted::Id(id @ FIRST_ID..) = wanted {
            let schema = self.own.lock().get((id - FIRST_ID) as usize).cloned();
            return Ok(schema.map(|schema| Published { id, schema }));
        }
        self.real.as_ref().map_or(Ok(None), |real| real.fetch(wanted))
    }

    fn register(&self, _: &str, schema: &SchemaText) -> Result<u32> {
        let mut own = self.own.lock();
        let place = own.iter().position(|known| known == schema).unwrap_or_else(|| {
            own.push(schema.clone());
            own.len() - 1
        });
        Ok(FIRST_ID + place as u32)
    }
}
