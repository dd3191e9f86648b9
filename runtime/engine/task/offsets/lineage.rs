//! Which changelogs and repartition topics a committed offset rests on. With that, a topic that has been
//! deleted and re-created is not taken for the empty topic of a new step.
//!
//! The stored text has a fingerprint for each topic: three bytes of the SHA-256 of its name and then three
//! of the SHA-256 of its id, in base64.

use std::collections::{BTreeMap, HashMap};

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

use weir_log::{INTERNAL_PREFIX, TopicInfo};

const HASH_BYTES: usize = 3;

/// The length of one hash in base64.
const HASH_CHARS: usize = 4;

const FINGERPRINT_CHARS: usize = 2 * HASH_CHARS;

/// Kafka allows an offset 4 KiB of metadata.
const MAX_FINGERPRINTS: usize = 256;

/// The fingerprint of each of an application's internal topics, by the topic's name.
pub struct Lineage<'a>(BTreeMap<&'a str, String>);

impl<'a> Lineage<'a> {
    pub fn of(topics: &'a HashMap<String, TopicInfo>) -> Self {
        let hash = |text: &str| BASE64_STANDARD.encode(&Sha256::digest(text)[..HASH_BYTES]);
        // No result depends on the topic of late records.
        let internal = topics
            .iter()
            .filter(|(name, _)| name.starts_with(INTERNAL_PREFIX) && !name.ends_with(".late"));
        Self(internal.map(|(name, info)| (&**name, hash(name) + &hash(&info.id))).collect())
    }

    /// The text that is stored with an offset.
    pub fn text(&self) -> String {
        self.0.values().take(MAX_FINGERPRINTS).map(String::as_str).collect()
    }

    /// A topic whose name is in an earlier text, but with another id.
    pub fn recreated_since(&self, earlier: &str) -> Option<&'a str> {
        let is_recreated = |fingerprint: &[u8]| {
            let mut earlier = earlier.as_bytes().chunks(FINGERPRINT_CHARS);
            let name_hash = &fingerprint[..HASH_CHARS];
            earlier.clone().any(|old| old.starts_with(name_hash))
                && earlier.all(|old| old != fingerprint)
        };
        let found = self.0.iter().find(|(_, fingerprint)| is_recreated(fingerprint.as_bytes()));
        found.map(|(name, _)| *name)
    }
}
