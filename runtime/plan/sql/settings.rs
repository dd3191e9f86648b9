//! The `SET` statement.

use toml::{Table, Value};

use super::SqlResult;
use super::ast::Located;

/// Translates `SET 'name' = 'value'` into the name and the value of a manifest's setting.
pub fn manifest_setting(
    name: &Located<String>,
    value: &Located<String>,
) -> SqlResult<(&'static str, Value)> {
    let text = || Value::from(value.as_str());
    Ok(match (&*name.to_lowercase(), &*value.to_lowercase()) {
        ("auto.offset.reset", start @ ("earliest" | "latest")) => ("start", start.into()),
        ("auto.offset.reset", _) => return Err(value.diagnostic("this is 'earliest' or 'latest'")),
        ("processing.guarantee", given) => {
            ("guarantee", given.trim_end_matches("_v2").replace('_', "-").into())
        }
        ("cache.max.bytes.buffering", bytes) => match bytes.parse::<u64>() {
            Ok(bytes) => ("emit", if bytes == 0 { "changes" } else { "per-commit" }.into()),
            Err(_) => return Err(value.diagnostic("this is a number of bytes, or '0'")),
        },
        ("on-error", policy) => ("on-error", policy.into()),
        ("dead-letter", _) => {
            ("on-error", Table::from_iter([("dead-letter".into(), text())]).into())
        }
        ("advance-when-idle", flag) => {
            ("advance-when-idle", flag.parse::<bool>().map_or_else(|_| text(), Value::from))
        }
        ("name", _) => ("name", text()),
        ("idle", _) => ("idle", text()),
        ("watermark-delay", _) => ("watermark-delay", text()),
        ("max-future", _) => ("max-future", text()),
        ("limits.memory", _) => ("limits.memory", text()),
        ("limits.time", _) => ("limits.time", text()),
        _ => {
            return Err(name.unsupported(format_args!("the setting '{}'", name.inner)).with_help(
                "there are 'name', 'auto.offset.reset', 'processing.guarantee', 'cache.max.bytes.buffering', \
                 'on-error', 'dead-letter', 'idle', 'advance-when-idle', 'watermark-delay', 'max-future', \
                 'limits.memory' and 'limits.time'",
            ));
        }
    })
}
