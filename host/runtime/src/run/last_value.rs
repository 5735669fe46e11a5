//! Puts the value of a script's last expression into its result.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use toolcell_protocol::LastValue;

use crate::types::RunResult;
use crate::util::output::Capture;
use crate::util::tags::{self, exact_json, plain_json};
use crate::util::{Secrets, clip, parse_exact};

/// The guest keeps to the same limit, but a script can forge what the guest sends.
const MAX_JSON_BYTES: usize = 1 << 20;
const MAX_TEXT_BYTES: usize = 4000;

pub fn add_to(result: &mut RunResult, value: &LastValue, max_bytes: usize, secrets: &Arc<Secrets>) {
    let masked = Capture::whole(&value.text, MAX_JSON_BYTES, secrets).kept.text;
    result.value_text = Some(clip(&masked, max_bytes.min(MAX_TEXT_BYTES)).into_owned());
    let json = value.json.as_deref().filter(|json| json.len() <= MAX_JSON_BYTES);
    let Some(parsed) = json.and_then(|json| parse_exact(json).ok()) else { return };
    let tagged = exact_json(&secrets.mask_value(mask_bytes(parsed, secrets)));
    result.value = RawValue::from_string(plain_json(&tagged).into_owned()).ok();
    result.tagged_value = Some(tagged);
}

/// Masks the secrets in bytes, which the host's own base64 would otherwise hide from the mask.
fn mask_bytes(value: Value, secrets: &Secrets) -> Value {
    if let Some(("bytes", text)) = tags::parts(&value) {
        let bytes = BASE64_STANDARD.decode(text).unwrap_or_default();
        return match secrets.mask(&String::from_utf8_lossy(&bytes)) {
            (_, 0) => value,
            (masked, _) => json!({tags::KEY: "bytes", "value": BASE64_STANDARD.encode(masked)}),
        };
    }
    match value {
        Value::Array(items) => items.into_iter().map(|item| mask_bytes(item, secrets)).collect(),
        Value::Object(fields) => {
            fields.into_iter().map(|(key, field)| (key, mask_bytes(field, secrets))).collect()
        }
        other => other,
    }
}
