//! Records a script's stdin, and gives a replay the same bytes in the same chunks.

use std::io::{self, Cursor};
use std::sync::Arc;

use futures::{StreamExt, stream};
use tokio::io::AsyncReadExt;
use tokio::sync::mpsc;
use tokio_util::io::StreamReader;
use tokio_util::task::AbortOnDropHandle;
use toolcell_core::Input;

use super::{Entry, Recorder};
use crate::types::Stdin;

const CHUNK_BYTES: usize = 8 << 10;
/// Stdin is read this far ahead, so that an input of ordinary size is recorded to its end before
/// the script's first write.
const CHUNKS_AHEAD: usize = 128;

/// Returns a stdin that plays `recorded` and then continues with `source`, which must start with
/// the same bytes. If it cannot continue, `stop` is called with the reason, and the script's read
/// waits.
pub fn recorded_input(
    recorded: Vec<Vec<u8>>,
    source: Stdin,
    recorder: Option<Arc<Recorder>>,
    stop: impl FnOnce(&str) + Send + Sync + 'static,
) -> Input {
    let (source, recorder): (Option<Input>, _) = match (source, recorder) {
        _ if recorded.last().is_some_and(Vec::is_empty) => {
            return reader(stream::iter(recorded).map(Ok));
        }
        (Stdin::Whole(bytes), _) => return Box::pin(Cursor::new(bytes)),
        (Stdin::Stream(source), None) => return source,
        (Stdin::Stream(source), recorder) => (Some(source), recorder),
        (Stdin::Gone, recorder) => (None, recorder),
    };
    let known = recorded.concat();
    let rest = stream::once(async move {
        let (sender, receiver) = mpsc::channel(CHUNKS_AHEAD);
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            if let Err(why) = forward_and_record(source, known, recorder, &sender).await {
                stop(why);
                sender.closed().await;
            }
        }));
        stream::unfold((receiver, task), |(mut receiver, task)| async {
            Some((receiver.recv().await?, (receiver, task)))
        })
        .fuse()
    });
    reader(stream::iter(recorded).map(Ok).chain(rest.flatten()))
}

fn reader(
    chunks: impl futures::Stream<Item = io::Result<Vec<u8>>> + Send + Sync + 'static,
) -> Input {
    Box::pin(StreamReader::new(chunks.map(|chunk| chunk.map(Cursor::new))))
}

/// Checks that `source` starts with the `known` bytes, and then records and sends each later chunk.
async fn forward_and_record(
    source: Option<Input>,
    known: Vec<u8>,
    recorder: Option<Arc<Recorder>>,
    sender: &mpsc::Sender<io::Result<Vec<u8>>>,
) -> Result<(), &'static str> {
    let mut source = source.ok_or(
        "the script reads more of its stdin than was recorded; pipe the same input to runs resume --stdin",
    )?;
    let mut start = vec![0; known.len()];
    if source.read_exact(&mut start).await.is_err() || start != known {
        return Err("this stdin does not start as the run's did");
    }
    loop {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        let read = source.read_buf(&mut chunk).await;
        let is_over = !read.as_ref().is_ok_and(|size| *size > 0);
        if let (Ok(_), Some(recorder)) = (&read, &recorder) {
            recorder.note(Entry::Input(chunk.clone()));
        }
        if sender.send(read.map(|_| chunk)).await.is_err() || is_over {
            return Ok(());
        }
    }
}
