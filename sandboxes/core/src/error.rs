//! The error of a backend that could not do its work.

use std::error::Error;

/// Why a backend could not start a sandbox or run a program. A script's own failure is an
/// [`Exit`](crate::Exit) instead.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BackendError {
    /// The backend cannot do what was asked, and will not do less.
    #[error("{0}")]
    Refused(String),
    /// A step of the backend's own work failed. [`BackendError::while_trying`] makes this variant.
    #[error("cannot {action}: {cause}")]
    #[non_exhaustive]
    Failed { action: String, cause: Box<dyn Error + Send + Sync> },
}

impl BackendError {
    #[doc(hidden)]
    pub fn cannot_copy() -> Self {
        Self::Refused(
            "only a Python session on the wasi backend, without --terminal, can be forked or saved"
                .into(),
        )
    }

    /// Returns a function for `map_err` that wraps an error in [`BackendError::Failed`]. The
    /// message reads "cannot `action`: cause", so `action` is a phrase such as "start a thread".
    pub fn while_trying<E>(action: impl Into<String>) -> impl FnOnce(E) -> Self
    where
        E: Into<Box<dyn Error + Send + Sync>>,
    {
        move |cause| Self::Failed { action: action.into(), cause: cause.into() }
    }
}

/// Returns the innermost source of an error, or the error itself if it has no source.
pub fn root_cause<'a>(error: &'a (dyn Error + 'a)) -> &'a (dyn Error + 'a) {
    error.source().map_or(error, |source| root_cause(source))
}
