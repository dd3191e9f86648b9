//! Operators as the vectors describe them, and a few more in that shape. The oracle reads it too.

use serde::{Deserialize, Serialize};

use super::beam::BeamSum;

#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Operator {
    Aggregate {
        aggregate: Fold,
        suppress_time_limit: Option<i64>,
    },
    Table {
        suppress_time_limit: Option<i64>,
    },
    TableRegroup(Regroup),
    WindowAggregate {
        window: Window,
        aggregate: Fold,
        emit: Emit,
    },
    StreamStreamJoin(StreamJoin),
    StreamTableJoin {
        #[serde(flatten)]
        join: Join,
        history_retention: Option<i64>,
        grace: Option<i64>,
    },
    StreamGlobalJoin {
        #[serde(flatten)]
        join: Join,
        by_foreign_key: bool,
    },
    TableTableJoin {
        #[serde(flatten)]
        join: Join,
        history_retention: Option<i64>,
    },
    /// The foreign key is what follows a `|` in the left value, and null without one.
    ForeignKeyJoin(Join),
    Punctuate {
        interval: i64,
    },
    #[serde(skip_serializing)]
    BeamSum(BeamSum),
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "fn", rename_all = "snake_case")]
pub enum Fold {
    Count,
    /// Appends `+VALUE` to add and `-VALUE` to subtract, so it shows the order of both.
    Concat {
        init: String,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Regroup {
    pub group_key: Part,
    pub group_value: Part,
    #[serde(default)]
    pub null_group_for_keys: Vec<String>,
    pub aggregate: Fold,
    pub suppress_time_limit: Option<i64>,
    pub history_retention: Option<i64>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Key,
    Value,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Window {
    Time {
        size: i64,
        advance: i64,
        grace: i64,
    },
    Sliding {
        difference: i64,
        grace: i64,
    },
    Session {
        gap: i64,
        grace: i64,
        /// Of Kafka Streams' store.
        retention: Option<i64>,
    },
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Emit {
    Update,
    OnClose,
    SuppressUntilClose,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Join {
    #[serde(rename = "join")]
    pub kind: JoinKind,
    /// A template over `{l}` and `{r}`, in which an absent side is `null`.
    pub joiner: String,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JoinKind {
    Inner,
    Left,
    Outer,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct StreamJoin {
    #[serde(flatten)]
    pub join: Join,
    pub before: i64,
    pub after: i64,
    pub grace: i64,
}
