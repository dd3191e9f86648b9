//! The stream operators, through `weir test`, against published vectors and against Kafka Streams.

mod beam;
mod case;
mod coverage;
mod differences;
mod differential;
mod kinds;
mod manifest;
mod operator;
mod oracle;
mod random;
mod scenario;
mod shrink;
mod vectors;
