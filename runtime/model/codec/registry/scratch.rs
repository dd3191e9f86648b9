//! Keeps the schemas of a throwaway run, so that the run adds nothing to the real registry.

use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;

use super::backend::{Published, SchemaBackend, SchemaSelector};
use crate::codec::schema_id::SchemaId;
use crate::codec::schema_text::SchemaText;

/// No registry gives out an id with its top bit set.
const FIRST_ID: u32 = 1 << 31;

pub struct ScratchBackend {
    real: Option<Arc<dyn SchemaBackend>>,
    /// The schemas that the run has registered. Their ids count from [`FIRST_ID`].
    own: Mutex<Vec<SchemaText>>,
}

impl ScratchBackend {
    pub fn over(real: Option<Arc<dyn SchemaBackend>>) -> Self {
        Self { real, own: Mutex::default() }
    }
}

impl SchemaBackend for ScratchBackend {
    fn fetch(&self, selector: &SchemaSelector) -> Result<Option<Published>> {
        if let &SchemaSelector::Id { id: SchemaId::Number(id @ FIRST_ID..), .. } = selector {
            let schema = self.own.lock().get((id - FIRST_ID) as usize).cloned();
            return Ok(schema.map(|schema| Published { id, schema, write_rules: Vec::new() }));
        }
        self.real.as_ref().map_or(Ok(None), |real| real.fetch(selector))
    }

    fn register(&self, _: &str, schema: &SchemaText) -> Result<u32> {
        let mut own = self.own.lock();
        let index = match own.iter().position(|known| known == schema) {
            Some(index) => index,
            None => {
                own.push(schema.clone());
                own.len() - 1
            }
        };
        Ok(FIRST_ID + index as u32)
    }
}
