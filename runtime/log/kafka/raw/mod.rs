//! The parts of librdkafka that the `rdkafka` crate hides or mishandles: events that name their partition,
//! header names that are not UTF-8, polling with no 100 ms floor, and some admin requests.
//!
//! librdkafka requires that each of a client's objects is destroyed before the client. The types here
//! enforce that. A [`Queue`] or a [`Topic`] lives long, and keeps its client alive with an `Arc`. An
//! [`Event`] is short-lived, so it only borrows from its queue or its client.
//!
//! | File | What it holds |
//! |---|---|
//! | `client.rs` | The clients that a handle can keep alive, and calls on a client itself |
//! | `queue.rs`, `event.rs` | Polling for events, and reading events and their messages |
//! | `records.rs` | Taking fetched records many at a time |
//! | `topic.rs` | Producing records |
//! | `request.rs` | Sending an admin request, and waiting for its result |
//! | `list.rs` | Building and reading lists of partitions |
//! | `pointer.rs` | Freeing and borrowing what C pointers point to |

mod client;
mod event;
mod list;
mod pointer;
mod queue;
mod records;
mod request;
mod topic;

pub use self::client::{cached_end_offset, fill_positions, flush_briefly, member_id};
pub use self::event::{Event, warn};
pub use self::list::{ListEntry, partition_list};
pub use self::pointer::{Owned, slice, text};
pub use self::queue::Queue;
pub use self::records::RecordQueue;
pub use self::request::{error_code, request, set_timeout};
pub use self::topic::Topic;
