//! A group of nodes under steady input, through seeded faults of every kind.

mod group;
mod one_broker;
mod three_brokers;
mod workload;

/// A number that the environment gives.
fn variable(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

/// `WEIR_SEED`, or else a fresh one.
fn seed() -> u64 {
    variable("WEIR_SEED").unwrap_or_else(|| uuid::Uuid::new_v4().as_fields().0.into())
}
