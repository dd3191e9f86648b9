//! Which changelogs and repartition topics a committed offset rests on, so that one that has been
//! made anew is not taken for a new step's.
//!
//! The text is a mark for each topic: three bytes of the SHA-256 of its name and then three of its
//! id's, in base64.

use std::collections::{BTreeMap, HashMap};

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

use weir_log::{INTERNAL_PREFIX, TopicInfo};

const MARK: usize = 8;

/// Kafka allows an offset 4 KiB of metadata.
const MOST_MARKS: usize = 256;

pub struct Lineage<'a>(BTreeMap<&'a str, String>);

impl<'a> Lineage<'a> {
    pub fn of(topics: &'a HashMap<String, TopicInfo>) -> Self {
        let digest = |text: &str| BASE64_STANDARD.encode(&Sha256::digest(text)[..3]);
        let internal = topics
            .iter()
            .filter(|(name, _)| name.starts_with(INTERNAL_PREFIX) && !name.ends_with(".late"));
        Self(internal.map(|(name, info)| (&**name, digest(name) + &digest(&info.id))).collect())
    }

    pub fn text(&self) -> String {
        self.0.values().take(MOST_MARKS).map(String::as_str).collect()
    }

    /// A topic that has taken the name of one in an earlier text.
    pub fn replaced_since(&self, earlier: &str) -> Option<&'a str> {
        let is_replaced = |mark: &[u8]| {
            let mut marks = earlier.as_bytes().chunks(MARK);
            marks.clone().any(|old| old.starts_with(&mark[..MARK / 2]))
                && marks.all(|old| old != mark)
        };
        self.0.iter().find(|(_, mark)| is_replaced(mark.as_bytes())).map(|(name, _)| *name)
    }
}
