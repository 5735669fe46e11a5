//! JSON records in a stream that also carries raw bytes. Each record follows its length.

use std::io::{self, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;

pub fn write(target: &mut dyn Write, record: &impl Serialize) -> io::Result<()> {
    let json = serde_json::to_vec(record)?;
    target.write_all(&(json.len() as u64).to_le_bytes())?;
    target.write_all(&json)
}

pub fn read<T: DeserializeOwned>(source: &mut dyn Read) -> io::Result<T> {
    let mut length = [0; 8];
    source.read_exact(&mut length)?;
    let mut json = Vec::new();
    source.take(u64::from_le_bytes(length)).read_to_end(&mut json)?;
    Ok(serde_json::from_slice(&json)?)
}
