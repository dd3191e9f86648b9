//! The codecs of an application's sources and sinks. A source or sink of plain records has no codec.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};

use weir_model::codec::{SchemaRegistry, TopicCodec};
use weir_plan::Plan;

/// The codecs, each by the name of its source or sink.
#[derive(Default)]
pub struct Codecs {
    pub(crate) decoders: HashMap<String, Arc<TopicCodec>>,
    pub(crate) encoders: HashMap<String, Arc<TopicCodec>>,
}

impl Codecs {
    /// Registers the sinks' schemas, so that no record ever waits for that.
    pub fn open(plan: &Plan, registry: &SchemaRegistry) -> Result<Self> {
        let mut codecs = Self::default();
        for (input, source) in plan.read_topics().filter(|(_, source)| !source.coding.is_plain()) {
            // Global tables have a thread of their own, which can wait for the registry.
            let is_global = plan.global_tables.iter().any(|global| global.name == input.name);
            let registry = if is_global { &registry.blocking() } else { registry };
            let codec = TopicCodec::open(&source.coding, false, registry)
                .with_context(|| format!("{} `{}` cannot start", input.noun(), input.name))?;
            codecs.decoders.insert(input.name.clone(), codec.into());
        }
        for operator in plan.operators() {
            if let Some(coding) = operator.encoder_coding() {
                let codec = TopicCodec::open(coding, true, registry)
                    .with_context(|| format!("sink `{}` cannot start", operator.name))?;
                codecs.encoders.insert(operator.name.clone(), codec.into());
            }
        }
        Ok(codecs)
    }
}
