//! On files and on the embedded log.
