//! The source of a guest's randomness.

/// All the random numbers of an instance follow from its seed, so the same seed repeats them.
pub type Seed = [u8; 32];
