//! Input for word count, and the checker of its output.

use std::collections::HashMap;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::Message;

/// All the text that an application was given.
#[derive(Default)]
pub struct Corpus {
    pub totals: HashMap<String, u64>,
    pub words: usize,
}

impl Corpus {
    pub fn of(text: &str) -> Self {
        let mut corpus = Self::default();
        corpus.add(text);
        corpus
    }

    /// Makes up lines of ten words, some common and many rare, and adds them.
    pub fn more(&mut self, words: usize) -> String {
        let (mut random, mut text) = (StdRng::seed_from_u64(self.words as u64), String::new());
        for number in 1..=words {
            for _ in 0..random.random_range(1..=3) {
                text.push(random.random_range('a'..='p'));
            }
            text.push(if number % 10 == 0 { '\n' } else { ' ' });
        }
        self.add(&text);
        text
    }

    fn add(&mut self, text: &str) {
        for word in text.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty()) {
            *self.totals.entry(word.to_lowercase()).or_default() += 1;
            self.words += 1;
        }
    }
}

/// Follows the running counts, which for each word should go 1, 2, 3 …
#[derive(Default)]
pub struct Tally {
    pub highest: HashMap<String, u64>,
    pub records: usize,
    faults: Faults,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Faults {
    /// Counts that were seen before, and counts that leave one out.
    pub repeats: usize,
    pub gaps: usize,
    /// Words whose highest count is over, or under, their true total.
    pub over: usize,
    pub under: usize,
}

impl Tally {
    pub fn of(messages: &[Message]) -> Self {
        let mut tally = Self::default();
        tally.extend(messages);
        tally
    }

    pub fn extend(&mut self, messages: &[Message]) {
        for message in messages {
            self.add(message.key_text(), message.text().parse().unwrap());
        }
    }

    pub fn add(&mut self, word: &str, count: u64) {
        let highest = self.highest.entry(word.to_owned()).or_default();
        self.faults.repeats += usize::from(count <= *highest);
        self.faults.gaps += usize::from(count > *highest + 1);
        *highest = count.max(*highest);
        self.records += 1;
    }

    pub fn has_repeats(&self) -> bool {
        self.faults.repeats > 0
    }

    pub fn faults(&self, corpus: &Corpus) -> Faults {
        let exceeding = |these: &HashMap<String, u64>, those: &HashMap<String, u64>| {
            these.iter().filter(|&(word, count)| Some(count) > those.get(word)).count()
        };
        Faults {
            over: exceeding(&self.highest, &corpus.totals),
            under: exceeding(&corpus.totals, &self.highest),
            ..self.faults
        }
    }

    #[track_caller]
    pub fn assert_exact(&self, corpus: &Corpus) {
        assert_eq!(self.faults(corpus), Faults::default());
    }
}

#[test]
fn the_tally_tells_each_fault() {
    let faults = |counts: &[u64]| {
        let mut tally = Tally::default();
        counts.iter().for_each(|&count| tally.add("a", count));
        tally.faults(&Corpus::of("a A a"))
    };
    let none = Faults::default();
    assert_eq!(faults(&[1, 2, 3]), none);
    assert_eq!(faults(&[1, 2, 2, 3]), Faults { repeats: 1, ..none });
    assert_eq!(faults(&[1, 3]), Faults { gaps: 1, ..none });
    assert_eq!(faults(&[1, 2, 3, 4]), Faults { over: 1, ..none });
    assert_eq!(faults(&[1, 2]), Faults { under: 1, ..none });
    assert_eq!(faults(&[]), Faults { under: 1, ..none });
}
