//! Checks and cleans an input before it is stored, and so before any model sees it.

use toolcell_runtime::Tool;

use super::{Accepted, Input};
use crate::late::Late;
use crate::message::image::{MAX_IMAGES, MAX_TOTAL_BYTES};
use crate::{Agent, AgentError, Image, Message};

const MAX_TEXT_BYTES: usize = 4 << 20;

/// This function may block.
pub fn guard(agent: &Agent, input: Input) -> Result<Accepted, AgentError> {
    let Input { text, images, source, hops, metadata, .. } = input;
    if (text.trim().is_empty() && images.is_empty()) || text.len() > MAX_TEXT_BYTES {
        return Err(AgentError::Invalid(format!("a prompt must have 1 to {MAX_TEXT_BYTES} bytes")));
    }
    let text = agent.executor.settings.secrets.mask(&text).0;
    let images = checked_images(&images).map_err(AgentError::Invalid)?;
    let message = Message::User { text, images, source };
    Ok(Accepted { message, hops, metadata, language: None, notices: Vec::new() })
}

fn checked_images(files: &[Vec<u8>]) -> Result<Vec<Image>, String> {
    if files.len() > MAX_IMAGES {
        return Err(format!(
            "a message may have {MAX_IMAGES} images, and this has {}",
            files.len()
        ));
    }
    let read = |(index, file): (usize, &Vec<u8>)| {
        Image::from_file(file).map_err(|why| format!("image {} {why}", index + 1))
    };
    let images = files.iter().enumerate().map(read).collect::<Result<_, _>>()?;
    if files.iter().map(Vec::len).sum::<usize>() > MAX_TOTAL_BYTES {
        return Err(format!("a message's images may have {MAX_TOTAL_BYTES} bytes together"));
    }
    Ok(images)
}

pub fn tools(_agent: &Late<Agent>) -> Vec<Tool> {
    Vec::new()
}
