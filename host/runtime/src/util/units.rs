//! Parses durations and sizes as people type them, such as "30s" and "64MiB".

use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use crate::util::as_text;

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let parsed = match text.trim().parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    parsed
        .filter(|time| !time.is_zero())
        .ok_or("expected a time above zero, such as 30s, 500ms or 2m".into())
}

pub fn parse_size(text: &str) -> Result<u64, String> {
    let parsed = text.trim().parse::<bytesize::ByteSize>();
    parsed.map(|size| size.0).map_err(|_| "expected a size, such as 50000, 64MiB or 2GB".into())
}

fn deserialize_amount<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    parse: fn(&str) -> Result<T, String>,
) -> Result<Option<T>, D::Error> {
    let given = Option::<Value>::deserialize(deserializer)?;
    given.map(|value| parse(&as_text(&value)).map_err(serde::de::Error::custom)).transpose()
}

/// Deserializes a number of seconds, or a time such as "2m". Use it with `deserialize_with`.
pub fn optional_duration<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Duration>, D::Error> {
    deserialize_amount(deserializer, parse_duration)
}

pub fn optional_size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    deserialize_amount(deserializer, parse_size)
}

pub fn as_seconds<S: Serializer>(
    time: &Option<Duration>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    time.map(|time| time.as_secs_f64()).serialize(serializer)
}
