//! Converts the errors of admin requests, and marks those that an outage causes as [`Unavailable`].

use anyhow::{Error, Result, anyhow};
use rdkafka::error::KafkaError;
use rdkafka::types::{RDKafkaErrorCode, RDKafkaRespErr};

use crate::Unavailable;

/// Fails unless the code means success.
pub fn check_code(code: RDKafkaRespErr) -> Result<()> {
    match code.into() {
        RDKafkaErrorCode::NoError => Ok(()),
        code => Err(from_code(code)),
    }
}

pub fn from_kafka_error(error: KafkaError) -> Error {
    match error {
        KafkaError::AdminOp(code) => from_code(code),
        other => other.rdkafka_error_code().map_or_else(|| other.into(), from_code),
    }
}

pub fn from_code(code: RDKafkaErrorCode) -> Error {
    use RDKafkaErrorCode::*;

    match code {
        OperationTimedOut
        | TimedOutQueue
        | RequestTimedOut
        | BrokerTransportFailure
        | AllBrokersDown
        | LeaderNotAvailable
        | Resolve
        | BrokerNotAvailable
        | NetworkException
        | NotController
        | NotCoordinator
        | CoordinatorNotAvailable
        | DestroyBroker
        | NotLeaderForPartition => anyhow!(code).context(Unavailable),
        _ => anyhow!(code),
    }
}
