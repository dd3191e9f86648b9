//! Prepares a user's text to be parsed, or to be quoted in a message.

/// Turns every line ending into a line feed. The parsers of SQL and Protobuf end a comment only at a line feed.
pub fn with_line_feeds(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// The start of some input, in backticks and safe to show on a terminal.
pub fn excerpt(text: &str) -> String {
    const MAX_CHARS: usize = 60;
    let mut shown = String::from("`");
    for (count, character) in text.chars().enumerate() {
        match character {
            _ if count == MAX_CHARS => return shown + "…`",
            control if control.is_control() => shown.extend(control.escape_debug()),
            plain => shown.push(plain),
        }
    }
    shown + "`"
}
