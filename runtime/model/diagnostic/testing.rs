//! An assertion for tests of error messages.

/// Asserts that a result is an error whose message holds each of the phrases.
#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(result: anyhow::Result<T>, phrases: &[&str]) {
    let message = format!("{:#}", result.expect_err(&format!("expected {phrases:?}")));
    for phrase in phrases {
        assert!(message.contains(phrase), "no {phrase:?} in: {message}");
    }
}
