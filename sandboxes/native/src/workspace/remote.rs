//! Makes the masks of a workspace that is used in place on the sandbox's machine.

use std::collections::HashMap;
use std::io;

use serde::Serialize;
use toolcell_core::BackendError;
use toolcell_core::workspace::{GitFile, Grant};

use super::hard_links::linked_in_listing;
use super::listing::Listing;
use super::masks::{self, Access, Mask};
use super::watch::MaskCoverage;
use crate::messages::{self, MAX_LISTING_BYTES, Reader, Writer};

/// Each round follows git's includes one step further.
const MAX_ROUNDS: usize = 16;
const MAX_GIT_BYTES: u64 = 256 << 20;

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Request<'a> {
    /// Asks for files. The reply has the real path and size of each, with the contents as its body.
    Read(&'a [String]),
    Masks(&'a [Mask]),
}

/// Reads git's files from the sandbox until the masks are known, and then sends the masks. The
/// outer error is a failure of the stream, and the inner error refuses the workspace.
pub async fn send_masks(
    reader: &mut tokio::io::BufReader<Reader>,
    writer: &mut Writer,
    listing: &Listing,
    grant: &Grant,
    access: Access,
) -> io::Result<Result<MaskCoverage, BackendError>> {
    let linked = linked_in_listing(listing);
    let mut known: HashMap<String, Option<GitFile>> = HashMap::new();
    let mut bytes_left = MAX_GIT_BYTES;
    for _ in 0..MAX_ROUNDS {
        let mut wanted = Vec::new();
        let read = |named: &str| {
            if !known.contains_key(named) {
                wanted.push(named.to_owned());
            }
            known.get(named)?.clone()
        };
        let masks = match masks::masks(listing, &linked, &grant.rules, access, read) {
            Ok(masks) => masks,
            Err(refusal) => return Ok(Err(refusal)),
        };
        if wanted.is_empty() {
            messages::send(writer, &Request::Masks(&masks), &masks::contents(&masks)).await?;
            let named_by_git = known.into_values().flatten().map(|file| file.path).collect();
            let coverage = MaskCoverage::new(&masks, grant.rules.clone(), named_by_git);
            return Ok(Ok(coverage.with_hidden_files_of(listing)));
        }
        messages::send(writer, &Request::Read(&wanted), &[]).await?;
        let (files, body): (Vec<Option<(String, usize)>>, _) =
            messages::receive(reader, MAX_LISTING_BYTES, bytes_left).await?;
        bytes_left -= body.len() as u64;
        let mut rest = body.as_slice();
        for (named, file) in wanted.into_iter().zip(files) {
            let mut take = |(path, size)| {
                let content = rest.split_off(..size).ok_or(io::ErrorKind::InvalidData)?.to_vec();
                io::Result::Ok(GitFile { path, content })
            };
            known.insert(named, file.map(&mut take).transpose()?);
        }
    }
    Err(io::Error::other("git's configs in the workspace include each other without end"))
}
