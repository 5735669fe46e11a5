//! Embeds the stored messages in their order, apart from any turn.
//!
//! The archive records how far each model has come, together with the vectors. Whatever one process
//! leaves undone is therefore done by the next.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use toolcell_runtime::{Secrets, clip};
use toolcell_store::archive::recall::{EmbeddingModel, Passage, Vector};

use super::endpoint::{Endpoint, Failure};
use super::passages;
use crate::error::blocking;
use crate::home::Home;
use crate::settings::recall::Embeddings;
use crate::{AgentError, Message};

/// This sentence goes first in every request. Many local servers ignore the model's name, so only
/// its vector shows that the model has changed. Stored vectors depend on it staying as it is.
const FINGERPRINT: &str = "Seven herons wait by the old mill.";
const MIN_COSINE_OF_SAME_MODEL: f32 = 0.98;
/// With the fingerprint this makes 32 texts, which is the most that some servers take.
const PASSAGES_PER_REQUEST: usize = 31;
const MESSAGES_PER_READ: u32 = 100;
/// A local server may have to load its model first.
const TIMEOUT: Duration = Duration::from_secs(120);
/// Work in the background rests this long after a failure, so that no endpoint is pressed.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(30);
/// A command that has printed its answer waits this long for the vectors that are under way.
const CLOSING_TIME: Duration = Duration::from_secs(1);
const MAX_FAILURE_BYTES: usize = 400;

pub struct Indexer {
    endpoint: Endpoint,
    home: Arc<Home>,
    secrets: Arc<Secrets>,
    /// Whoever holds this lock embeds, so that this process pays for no passage twice.
    turn: Mutex<()>,
    /// Whether a task in the background has yet to begin, and so will see any new message.
    is_queued: AtomicBool,
    tasks: TaskTracker,
    closed: CancellationToken,
}

/// The passages of the messages that come next.
#[derive(Default)]
struct Batch {
    /// Each passage has the row of its message, its start and its text.
    passages: Vec<(i64, u32, String)>,
    last_message: Option<i64>,
}

impl Indexer {
    pub fn new(
        embeddings: &Embeddings,
        home: Arc<Home>,
        secrets: Arc<Secrets>,
    ) -> Result<Arc<Self>, AgentError> {
        Ok(Arc::new(Self {
            endpoint: Endpoint::new(embeddings)?,
            home,
            secrets,
            turn: Mutex::default(),
            is_queued: AtomicBool::new(false),
            tasks: TaskTracker::new(),
            closed: CancellationToken::new(),
        }))
    }

    pub fn model(&self) -> &str {
        &self.endpoint.model
    }

    /// Catches up in the background.
    pub fn start(self: &Arc<Self>) {
        if self.tasks.is_closed() || self.is_queued.swap(true, SeqCst) {
            return;
        }
        let indexer = self.clone();
        self.tasks.spawn(self.closed.clone().run_until_cancelled_owned(async move {
            let turn = indexer.turn.lock().await;
            indexer.is_queued.store(false, SeqCst);
            if let Err(why) = indexer.embed_backlog().await {
                tracing::info!("new messages are not embedded yet: {why}");
                indexer.is_queued.store(true, SeqCst);
                drop(turn);
                // Closing need not wait for the pause, so that is no tracked task.
                tokio::spawn(async move {
                    tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
                    indexer.is_queued.store(false, SeqCst);
                });
            }
        }));
    }

    pub async fn close(&self) {
        self.tasks.close();
        tokio::time::timeout(CLOSING_TIME, self.tasks.wait()).await.ok();
        self.closed.cancel();
    }

    /// Embeds all that is left, and returns the number of passages. It may be dropped at any time.
    pub async fn catch_up(&self) -> Result<usize, AgentError> {
        let _turn = self.turn.lock().await;
        self.embed_backlog().await
    }

    /// Deletes all vectors, unless the endpoint could not make new ones.
    pub async fn forget(&self) -> Result<(), AgentError> {
        self.embed(&[], TIMEOUT).await.map_err(|failure| self.explain(failure))?;
        let home = self.home.clone();
        blocking(move || home.archive.forget_passages()).await
    }

    pub async fn embed_query(&self, query: &str, timeout: Duration) -> Result<Vector, AgentError> {
        let query = self.secrets.mask(query).0;
        let embedded = self.embed(&[passages::first_passage(&query)], timeout).await;
        let (fingerprint, mut vectors) = embedded.map_err(|failure| self.explain(failure))?;
        self.check_model(self.progress().await?.as_ref(), &fingerprint)?;
        Ok(vectors.remove(0))
    }

    async fn progress(&self) -> Result<Option<EmbeddingModel>, AgentError> {
        let (home, model) = (self.home.clone(), self.model().to_owned());
        blocking(move || home.archive.embedding_model(&model)).await
    }

    fn check_model(&self, known: Option<&EmbeddingModel>, now: &Vector) -> Result<(), AgentError> {
        let is_same = |known: &EmbeddingModel| {
            known.fingerprint.cosine(now).is_some_and(|cosine| cosine >= MIN_COSINE_OF_SAME_MODEL)
        };
        if known.is_none_or(is_same) {
            return Ok(());
        }
        Err(AgentError::Invalid(format!(
            "the embedding model {} has changed since it made the stored vectors; run \
             `toolcell conversations index --rebuild`",
            self.model()
        )))
    }

    async fn embed_backlog(&self) -> Result<usize, AgentError> {
        let mut count = 0;
        loop {
            let known = self.progress().await?;
            let after = known.as_ref().map_or(0, |known| known.last_message);
            let (home, secrets) = (self.home.clone(), self.secrets.clone());
            let batch = blocking(move || Batch::after(after, &home, &secrets)).await?;
            let Some(last_message) = batch.last_message else { return Ok(count) };
            let texts = Vec::from_iter(batch.passages.iter().map(|(_, _, text)| text.as_str()));
            let (fingerprint, vectors) = match &known {
                Some(known) if texts.is_empty() => (known.fingerprint.clone(), Vec::new()),
                _ => self.embed_passages(&texts).await.map_err(|failure| self.explain(failure))?,
            };
            self.check_model(known.as_ref(), &fingerprint)?;
            let embedded = Vec::from_iter(batch.passages.iter().zip(vectors).filter_map(
                |(&(message, start, _), vector)| Some(Passage { message, start, vector: vector? }),
            ));
            let (home, model, added) = (self.home.clone(), self.model().to_owned(), embedded.len());
            let progress = EmbeddingModel { fingerprint, last_message };
            let store = move || home.archive.add_passages(&model, after, &progress, &embedded);
            count += if blocking(store).await? { added } else { 0 };
        }
    }

    /// Returns the fingerprint, and the vector of each text that the endpoint takes. One text that
    /// it refuses must not hold up all later ones.
    async fn embed_passages(
        &self,
        texts: &[&str],
    ) -> Result<(Vector, Vec<Option<Vector>>), Failure> {
        match self.embed(texts, TIMEOUT).await {
            Err(failure) if failure.may_be_about_size() => {}
            embedded => {
                let (fingerprint, vectors) = embedded?;
                return Ok((fingerprint, vectors.into_iter().map(Some).collect()));
            }
        }
        let (fingerprint, _) = self.embed(&[], TIMEOUT).await?;
        let mut vectors = Vec::new();
        for text in texts {
            vectors.push(self.embed_alone(text).await?);
        }
        Ok((fingerprint, vectors))
    }

    /// Embeds a text, or else its first half or quarter.
    async fn embed_alone(&self, text: &str) -> Result<Option<Vector>, Failure> {
        for share in [1, 2, 4] {
            let part = &text[..text.floor_char_boundary(text.len() / share)];
            match self.endpoint.embed(&[part], TIMEOUT).await {
                Ok(mut vectors) => return Ok(vectors.pop()),
                Err(failure) if failure.blames_the_input() => {}
                Err(failure) if failure.may_be_about_size() && share < 4 => {}
                Err(failure) => return Err(failure),
            }
        }
        // An endpoint that has begun to refuse everything fails here, so no passage is lost to it.
        self.embed(&[], TIMEOUT).await?;
        tracing::warn!("the embedding model refuses a passage, which only keywords will find");
        Ok(None)
    }

    /// Returns the fingerprint, and the vectors of the texts.
    async fn embed(
        &self,
        texts: &[&str],
        timeout: Duration,
    ) -> Result<(Vector, Vec<Vector>), Failure> {
        let mut vectors = self.endpoint.embed(&[&[FINGERPRINT], texts].concat(), timeout).await?;
        Ok((vectors.remove(0), vectors))
    }

    fn explain(&self, failure: Failure) -> AgentError {
        AgentError::Storage(clip(&self.secrets.mask(&failure.message).0, MAX_FAILURE_BYTES).into())
    }
}

impl Batch {
    fn after(row: i64, home: &Home, secrets: &Secrets) -> Result<Self, AgentError> {
        let mut batch = Self::default();
        for found in home.archive.dialogue_after::<Message>(row, MESSAGES_PER_READ)? {
            let new = passages::of(&found.message, secrets);
            if batch.passages.len() + new.len() > PASSAGES_PER_REQUEST {
                break;
            }
            batch.passages.extend(new.into_iter().map(|(start, text)| (found.row, start, text)));
            batch.last_message = Some(found.row);
        }
        Ok(batch)
    }
}
