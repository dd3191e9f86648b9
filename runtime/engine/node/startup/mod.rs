//! What is checked and created in the log before an application joins its group.
//!
//! An application is **standalone** if `weir run` or a program runs it, and not a server.
//!
//! | File | What it does |
//! |---|---|
//! | `topics.rs` | Describes and creates an application's topics, and builds its `Setup` |
//! | `admission.rs` | Checks a standalone application against the state that its last run has left |
//! | `stored_plan.rs` | Keeps in the log what a standalone application last ran as |
//! | `resets.rs` | What a standalone run is asked to reset |
//! | `obsolete_stores.rs` | Deletes the state of reset steps from shared changelogs |
//! | `drain.rs` | Tells whether an application has finished processing what it has read |
//! | `scattered.rs` | Finds the sources whose keys are not partitioned as a step needs |
//! | `lost_offsets.rs` | Refuses to start an application whose committed offsets are gone |

pub(crate) mod admission;
pub(crate) mod drain;
pub(crate) mod lost_offsets;
pub(crate) mod obsolete_stores;
pub(crate) mod resets;
pub(crate) mod scattered;
pub(crate) mod stored_plan;
pub(crate) mod topics;
