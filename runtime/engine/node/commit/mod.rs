//! The commit protocol, from the decision to commit to the update of local state.
//!
//! One commit covers all of an application's tasks on this node that have something to commit. At most one
//! commit is in flight, and the tasks go on processing meanwhile. Paths that begin with `log/` are in the
//! `weir-log` crate.
//!
//! # The steps, under exactly-once
//!
//! On the driver's thread, in `CommitScheduler::advance` (`scheduler.rs`):
//!
//! 1. **The driver decides to commit** (`CommitScheduler::until_due`). If any task has changed, a commit is
//!    due once per commit interval. It is due sooner if every task is caught up, and at once if a task
//!    cannot go on without it: its buffers are full, or a rebalance, a reload or a stop has suspended it.
//! 2. **The tasks are held** (`TaskRunner::hold_for_commit` in `node/tasks/runner.rs`). Each task ends its
//!    turn, and emits the results that wait for a commit (`Task::flush`). A task that is not ready within
//!    20 ms stays held, and joins the next commit.
//! 3. **The driver takes the group metadata** (`Consumer::group_metadata` in `log/kafka/consumer.rs`), which is
//!    the consumer's member id and generation. While the consumer is not a member, the commit waits.
//! 4. **The tasks prepare** (`TaskRunner::prepare_commit`, which calls `Task::prepare_commit`). Each hands
//!    over its outputs, its changelog records, and the offset of every input, with the input's watermark in
//!    the offset's metadata. The task then goes on at once. `PendingCommit::new` (`writer.rs`) merges the
//!    tasks' shares, and adds one message with their watermarks for each partition of a repartition.
//!    `CommitterHandle::submit` (`committer.rs`) passes the result to the committer.
//!
//! On the committer's thread, in `CommitWriter::commit` (`writer.rs`):
//!
//! 5. **One transaction is written** (`ExactlyOnceProducer::commit` in `log/transaction.rs`), in this order:
//!    1. The records: outputs to sinks and repartition topics, copies of the offsets for a compacted topic
//!       (`log/offsets_topic.rs`), and changelog records. The brokers must acknowledge all of them.
//!    2. The offsets, with the group metadata, as in `sendOffsetsToTransaction`.
//!    3. The request to commit the transaction.
//! 6. **The group fences the transaction** in step 5.2. Its coordinator refuses a stale member
//!    id or generation, and the transaction aborts. The coordinator does not check who owns the partitions.
//!    So a driver that has lost its membership drops all uncommitted work before it takes group metadata again
//!    (`Driver::on_consumer_event` in `node/run/driver.rs`).
//! 7. **The shards get the changes** (`PendingCommit::apply_to_shards`), only after the log has accepted the
//!    commit. Until then the stores hold them. Each shard also gets a checkpoint, the changelog's end offset, and
//!    later writes both to RocksDB in one step. So a shard is never ahead of its changelog: an abort leaves
//!    nothing to wipe, and a restore after a crash replays only the changelog's tail. Rarely, Kafka reports
//!    no offset for a write. The checkpoint is then 0 until the next commit that changes the shard.
//!
//! Back on the driver's thread:
//!
//! 8. **The driver acts on the outcome** (`CommitScheduler::poll_outcome`). After a success, the next commit
//!    can begin.
//!
//! # When a commit fails
//!
//! | `CommitError` | What happened | What follows |
//! |---|---|---|
//! | `Aborted` | It failed before step 5.3, as is usual in a rebalance | It is sent again, with new group metadata |
//! | `Unknown` | Step 5.3 failed but was not refused, or its answer was lost | The tasks are dropped and restored |
//! | `TooSlow` | It failed near its timeout, and was large | As `Unknown`, and commits become smaller |
//! | `Refused` | The log would refuse it again, or step 7 failed | The attempt ends, with the error |
//!
//! An aborted commit is sent again unchanged, after a backoff. The tasks lose no work, unless the node loses its
//! membership or a revocation's deadline passes first. After any other failure the tasks' later work may rest
//! on a commit that never happened. So `Driver::drop_tasks` discards the tasks. Unless the commit was refused,
//! they are then restored from what the log says was committed. `Committer::write_and_resize` decides that a
//! commit was too slow, by the rules in `sizer.rs`.
//!
//! After a refusal, `run_attempts` (`node/run/mod.rs`) makes a new attempt if a topic's settings have changed or
//! local state was damaged. Otherwise the run fails: `weir run` exits, and `weir serve` tries again, with a backoff.
//!
//! # Fencing
//!
//! Each node has one transactional id for each application, `GROUP.NODE_ID` (`log/kafka/settings.rs`), as
//! under Kafka Streams' `exactly_once_v2`. But only the group stops a zombie, in step 6.
//!
//! Taking over a transactional id merely aborts its open transaction, so that nobody has to wait for the
//! timeout. A node that restarts takes over its own id. The next owner of a task takes over that of a node that
//! has left the group (`Log::abort_if_gone`), if members have the static ids that Weir gives them by default.
//!
//! Unlike in Kafka Streams, a fenced producer is therefore no reason to give up work. It initializes its id
//! again (`ExactlyOnceProducer::recover`), and its commit is `Aborted`, or `Unknown` in step 5.3. Sending that
//! commit again is safe: the coordinator refuses a former member's metadata, and the node gets fresh metadata only
//! after it has dropped its work.
//!
//! # The other guarantees
//!
//! Only steps 5 and 6 differ (`log/kafka/producer.rs`). There is no transaction. Each part is written once
//! the brokers have acknowledged the part before it:
//!
//! - **At-least-once:** outputs, state changes, removals of fired timers, and then offsets. A crash in
//!   between repeats work.
//! - **At-most-once:** offsets, removals of fired timers, state changes, and then outputs. A crash in
//!   between loses results.
//!
//! The group then fences only the offsets, which the consumer commits. A failed commit may be partly
//! written, so it is never `Aborted` and never sent again.
//!
//! The embedded log commits with one atomic write, so it is exactly-once under any guarantee.

pub(crate) mod committer;
pub(crate) mod scheduler;
pub(crate) mod sizer;
pub(crate) mod writer;
