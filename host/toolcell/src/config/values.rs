//! The types that options have, and how each is read from text.
//!
//! A value means the same in a flag, a variable, the config file and a Python keyword, because one
//! function here reads it from all four.

use std::ffi::{OsStr, OsString};
use std::num::{NonZeroU16, NonZeroU32, NonZeroU64};
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use toolcell_runtime::{Language, clip, parse_duration, parse_size};
use tracing::level_filters::LevelFilter;

use crate::backends::BackendKind;

const MAX_QUOTED_BYTES: usize = 80;
const MAX_TENANT_NAME_BYTES: usize = 32;
const MIN_CONTEXT_TOKENS: usize = 1000;

/// One value of an option.
pub trait OptionValue: Sized {
    const IS_SWITCH: bool = false;
    const IS_PATH: bool = false;

    /// The error says what was expected.
    fn from_text(text: &str) -> Result<Self, String>;

    fn from_word(word: &OsStr) -> Result<Self, String> {
        let text = word.to_str().ok_or("expected UTF-8 text")?;
        Self::from_text(text)
            .map_err(|expected| format!("{expected}, and got {:?}", clip(text, MAX_QUOTED_BYTES)))
    }

    /// Returns the only words that it takes, if there is such a list.
    fn choices() -> Vec<&'static str> {
        Vec::new()
    }
}

/// A field of `Options`, which holds one value or a list of them.
pub trait Field: Sized {
    type Item: OptionValue;
    const IS_LIST: bool;

    fn parse(words: &[OsString]) -> Result<Self, String>;

    /// Takes over `stronger` if that is set. With `adds_up`, a list is extended and not replaced.
    fn merge(&mut self, stronger: Self, adds_up: bool);
}

impl<T: OptionValue> Field for Option<T> {
    type Item = T;
    const IS_LIST: bool = false;

    fn parse(words: &[OsString]) -> Result<Self, String> {
        if words.len() > 1 {
            return Err("expected one value".into());
        }
        words.first().map(|word| T::from_word(word)).transpose()
    }

    fn merge(&mut self, stronger: Self, _: bool) {
        *self = stronger.or(self.take());
    }
}

impl<T: OptionValue> Field for Vec<T> {
    type Item = T;
    const IS_LIST: bool = true;

    fn parse(words: &[OsString]) -> Result<Self, String> {
        words.iter().map(|word| T::from_word(word)).collect()
    }

    fn merge(&mut self, stronger: Self, adds_up: bool) {
        if !adds_up && !stronger.is_empty() {
            self.clear();
        }
        self.extend(stronger);
    }
}

/// This is for a list that means something else when it is empty than when it is not given.
impl Field for Option<Vec<String>> {
    type Item = String;
    const IS_LIST: bool = true;

    fn parse(words: &[OsString]) -> Result<Self, String> {
        Vec::parse(words).map(Some)
    }

    fn merge(&mut self, stronger: Self, _: bool) {
        *self = stronger.or(self.take());
    }
}

impl OptionValue for String {
    fn from_text(text: &str) -> Result<Self, String> {
        Ok(text.into())
    }
}

impl OptionValue for PathBuf {
    const IS_PATH: bool = true;

    fn from_text(text: &str) -> Result<Self, String> {
        Self::from_word(text.as_ref())
    }

    fn from_word(word: &OsStr) -> Result<Self, String> {
        if word.is_empty() { Err("expected a path".into()) } else { Ok(word.into()) }
    }
}

impl OptionValue for bool {
    const IS_SWITCH: bool = true;

    fn from_text(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "true" | "t" | "yes" | "y" | "on" | "1" => Ok(true),
            "false" | "f" | "no" | "n" | "off" | "0" => Ok(false),
            _ => Err("expected true or false".into()),
        }
    }
}

impl OptionValue for Duration {
    fn from_text(text: &str) -> Result<Self, String> {
        parse_duration(text)
    }
}

impl OptionValue for ByteSize {
    fn from_text(text: &str) -> Result<Self, String> {
        parse_size(text).map(Self)
    }
}

macro_rules! whole_numbers {
    ($($type:ty),*) => {$(
        impl OptionValue for $type {
            fn from_text(text: &str) -> Result<Self, String> {
                let expected = || format!("expected a whole number from {} to {}", Self::MIN, Self::MAX);
                text.parse().map_err(|_| expected())
            }
        }
    )*};
}

whole_numbers!(u16, u64, usize, NonZeroU16, NonZeroU32, NonZeroU64);

impl OptionValue for Language {
    fn from_text(text: &str) -> Result<Self, String> {
        serde_json::from_value(text.to_lowercase().into())
            .map_err(|_| "expected python, javascript, typescript or wasm".into())
    }
}

impl OptionValue for LevelFilter {
    fn from_text(text: &str) -> Result<Self, String> {
        text.parse().map_err(|_| "expected off, error, warn, info or debug".into())
    }
}

fn expected_one_of<T: OptionValue>() -> String {
    format!("expected one of {}", T::choices().join(", "))
}

impl OptionValue for &'static BackendKind {
    fn from_text(text: &str) -> Result<Self, String> {
        BackendKind::named(text).ok_or_else(expected_one_of::<Self>)
    }

    fn choices() -> Vec<&'static str> {
        BackendKind::names(|_| true)
    }
}

/// Declares an enum whose variants are chosen by these words.
macro_rules! choice {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $word:literal),* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, serde::Deserialize)]
        pub enum $name { $(#[serde(rename = $word)] $variant),* }

        impl OptionValue for $name {
            fn from_text(text: &str) -> Result<Self, String> {
                serde_json::from_value(text.into()).map_err(|_| expected_one_of::<Self>())
            }

            fn choices() -> Vec<&'static str> {
                vec![$($word),*]
            }
        }
    };
}

choice!(LogFormat { Text = "text", Json = "json" });
choice!(Api { Anthropic = "anthropic", Openai = "openai", OpenaiChat = "openai-chat", OpenaiResponses = "openai-responses" });
choice!(AgentMode { Code = "code", Direct = "direct", Both = "both" });

/// A profile's name becomes a folder in the home, so it must not be able to lead out of that.
#[derive(Clone)]
pub struct ProfileName(pub String);

impl OptionValue for ProfileName {
    fn from_text(text: &str) -> Result<Self, String> {
        if text.is_empty() || !text.chars().all(|c| c.is_alphanumeric() || "-_".contains(c)) {
            return Err("expected letters, digits, - and _".into());
        }
        Ok(Self(text.into()))
    }
}

/// A tenant's name becomes a folder and a schema, and must mean the same where case does not count.
#[derive(Clone)]
pub struct TenantName(pub String);

impl OptionValue for TenantName {
    fn from_text(text: &str) -> Result<Self, String> {
        let is_plain = |letter: char| {
            letter.is_ascii_lowercase() || letter.is_ascii_digit() || "-_".contains(letter)
        };
        let is_name = text.starts_with(|first: char| first.is_ascii_alphanumeric())
            && text.len() <= MAX_TENANT_NAME_BYTES
            && text.chars().all(is_plain);
        is_name.then(|| Self(text.into())).ok_or(format!(
            "expected up to {MAX_TENANT_NAME_BYTES} small letters, digits, - and _, and neither of those two first"
        ))
    }
}

#[derive(Clone, Copy)]
pub struct ContextTokens(pub usize);

impl OptionValue for ContextTokens {
    fn from_text(text: &str) -> Result<Self, String> {
        let tokens = text.parse().ok().filter(|tokens| *tokens >= MIN_CONTEXT_TOKENS);
        tokens.map(Self).ok_or(format!("expected a whole number of at least {MIN_CONTEXT_TOKENS}"))
    }
}
