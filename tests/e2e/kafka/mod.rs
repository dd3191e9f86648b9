//! On a real Kafka broker.
