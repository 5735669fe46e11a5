//! The line between a solution's sandbox and that of its tests. The host reads none of its messages.

use tokio::sync::{Mutex, mpsc};
use tokio_util::sync::CancellationToken;

/// One sandbox's end of the line.
pub struct Peer {
    outgoing: mpsc::Sender<String>,
    incoming: Mutex<mpsc::Receiver<String>>,
    closed: CancellationToken,
}

impl Peer {
    /// Makes both ends. They get no more messages once `closed` is cancelled.
    pub fn pair(closed: &CancellationToken) -> [Self; 2] {
        // The two sides take turns, so room for one message is enough and bounds the memory.
        let [(to_second, from_first), (to_first, from_second)] = [(); 2].map(|()| mpsc::channel(1));
        [(to_second, from_second), (to_first, from_first)].map(|(outgoing, incoming)| Self {
            outgoing,
            incoming: Mutex::new(incoming),
            closed: closed.clone(),
        })
    }

    /// Sends a message, if there is one, and waits for the other side's next.
    pub async fn exchange(&self, message: Option<String>) -> Option<String> {
        let exchange = async {
            if let Some(message) = message {
                self.outgoing.send(message).await.ok()?;
            }
            self.incoming.lock().await.recv().await
        };
        self.closed.run_until_cancelled(exchange).await.flatten()
    }
}
