//! Stands between a node and the test's server, and breaks their connections at a chosen moment.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::sql::Storage;
use crate::testing::Place;

/// What happens to the next commit.
#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    /// The server never gets the commit, and does not learn that the client is gone.
    RequestLost,
    /// The server commits, and the client does not hear of it.
    ReplyLost,
    /// No reply gets through until the client has sent its commit.
    RepliesWait,
}

#[derive(Default)]
struct State {
    fault: Mutex<Option<Fault>>,
    changed: Condvar,
    is_down: Mutex<bool>,
}

pub struct Proxy {
    url: String,
    state: Arc<State>,
}

impl Proxy {
    pub fn new(place: &Place) -> Self {
        let url = place.url.as_ref().unwrap();
        let server = url.split(['@', '/']).nth(3).unwrap().to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = url.replace(&server, &listener.local_addr().unwrap().to_string());
        let proxy = Self { url: url + "&sslmode=disable", state: Arc::default() };
        let state = proxy.state.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten().filter(|_| !*state.is_down.lock()) {
                let (server, state) = (TcpStream::connect(&server).unwrap(), state.clone());
                std::thread::spawn(move || relay(&client, &server, &state));
            }
        });
        proxy
    }

    pub fn storage(&self, place: &Place, lease: Duration) -> Storage {
        place.storage_at(&self.url, lease)
    }

    pub fn arm(&self, fault: Fault) {
        *self.state.fault.lock() = Some(fault);
    }

    pub fn has_fired(&self) -> bool {
        self.state.fault.lock().is_none()
    }

    /// While it is down, it closes each connection that is opened or used.
    pub fn set_down(&self, is_down: bool) {
        *self.state.is_down.lock() = is_down;
    }
}

fn chunks(mut stream: &TcpStream) -> impl Iterator<Item = Vec<u8>> {
    std::iter::from_fn(move || {
        let mut chunk = vec![0; 1 << 16];
        let length = stream.read(&mut chunk).ok().filter(|length| *length > 0)?;
        chunk.truncate(length);
        Some(chunk)
    })
}

fn relay(mut client: &TcpStream, mut server: &TcpStream, state: &State) {
    let has_commit = |chunk: &[u8]| chunk.windows(7).any(|part| part == b"COMMIT\0");
    let fires = |fault| state.fault.lock().take_if(|armed| *armed == fault).is_some();
    client.set_nodelay(true).and(server.set_nodelay(true)).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            for chunk in chunks(server) {
                let is_waiting = |fault: &mut _| *fault == Some(Fault::RepliesWait);
                state.changed.wait_while(&mut state.fault.lock(), is_waiting);
                if has_commit(&chunk) && fires(Fault::ReplyLost) {
                    break;
                }
                client.write_all(&chunk).ok();
            }
            client.shutdown(Shutdown::Both).ok();
        });
        for chunk in chunks(client).take_while(|_| !*state.is_down.lock()) {
            if has_commit(&chunk) && fires(Fault::RequestLost) {
                client.shutdown(Shutdown::Both).ok();
                return;
            }
            if has_commit(&chunk) && fires(Fault::RepliesWait) {
                state.changed.notify_all();
            }
            server.write_all(&chunk).ok();
        }
        server.shutdown(Shutdown::Both).ok();
    });
}
