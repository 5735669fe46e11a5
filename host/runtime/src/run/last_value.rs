//! Puts the value of a script's last expression into its result.

use std::sync::Arc;

use serde_json::value::RawValue;
use toolcell_protocol::LastValue;

use crate::types::RunResult;
use crate::util::output::Capture;
use crate::util::tags::{exact_json, plain_json};
use crate::util::{Secrets, clip, parse_exact};

/// The guest keeps to the same limit, but a script can forge what the guest sends.
const MAX_JSON_BYTES: usize = 1 << 20;
const MAX_TEXT_BYTES: usize = 4000;

pub fn add_to(result: &mut RunResult, value: &LastValue, max_bytes: usize, secrets: &Arc<Secrets>) {
    let masked = Capture::whole(&value.text, MAX_JSON_BYTES, secrets).kept.text;
    result.value_text = Some(clip(&masked, max_bytes.min(MAX_TEXT_BYTES)).into_owned());
    let json = value.json.as_deref().filter(|json| json.len() <= MAX_JSON_BYTES);
    let Some(parsed) = json.and_then(|json| parse_exact(json).ok()) else { return };
    let tagged = exact_json(&secrets.mask_value(parsed));
    result.value = RawValue::from_string(plain_json(&tagged).into_owned()).ok();
    result.tagged_value = Some(tagged);
}
