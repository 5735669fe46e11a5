//! What tools keep from one call to the next, such as a browser. It lives exactly as long as the
//! sandbox of its run or session.

use std::any::Any;
use std::sync::Arc;

use futures::future::{BoxFuture, OptionFuture};
use parking_lot::Mutex;

/// Something on the host that a run or session owns.
pub trait KeptState: Any + Send + Sync {
    /// Says that the run has ended. If it had a session, the state stays for the next run.
    fn run_ended(&self);

    /// Whether anything would be lost if the state were closed now.
    fn is_open(&self) -> bool;

    /// Ends what the state holds, at once and for good. The future need not be polled: it only
    /// tells when nothing is left.
    fn close(&self) -> BoxFuture<'static, ()>;
}

/// A sandbox's place for a [`KeptState`]. It is empty until a tool needs it.
#[derive(Default)]
pub struct ToolState(Mutex<Place>);

#[derive(Default)]
struct Place {
    kept: Option<Arc<dyn KeptState>>,
    /// Why a state that the script has used is not here, as after a resume.
    loss: Option<&'static str>,
    is_closed: bool,
}

impl ToolState {
    /// Returns the state, which `make` makes on first use from the cause of an earlier state's
    /// loss. Returns `None` once the sandbox has ended.
    pub fn get_or_make<T: KeptState>(
        &self,
        make: impl FnOnce(Option<&'static str>) -> T,
    ) -> Option<Arc<T>> {
        let place = &mut *self.0.lock();
        if place.is_closed {
            return None;
        }
        let kept: Arc<dyn Any + Send + Sync> =
            place.kept.get_or_insert_with(|| Arc::new(make(place.loss))).clone();
        kept.downcast().ok()
    }

    /// Notes that the script has used a state that no longer exists. `cause` completes "since ...".
    pub(crate) fn note_loss(&self, cause: &'static str) {
        self.0.lock().loss = Some(cause);
    }

    pub(crate) fn was_used(&self) -> bool {
        let place = self.0.lock();
        place.kept.is_some() || place.loss.is_some()
    }

    pub(crate) fn is_open(&self) -> bool {
        self.0.lock().kept.as_ref().is_some_and(|kept| kept.is_open())
    }

    pub(crate) fn run_ended(&self) {
        if let Some(kept) = &self.0.lock().kept {
            kept.run_ended();
        }
    }

    /// See [`KeptState::close`].
    pub(crate) fn close(&self) -> OptionFuture<BoxFuture<'static, ()>> {
        let mut place = self.0.lock();
        place.is_closed = true;
        place.kept.take().map(|kept| kept.close()).into()
    }
}

/// Closes the state when its sandbox is dropped, even if a gate or a call still refers to it.
#[derive(Default)]
pub struct ToolStateOwner(pub Arc<ToolState>);

impl Drop for ToolStateOwner {
    fn drop(&mut self) {
        drop(self.0.close());
    }
}
