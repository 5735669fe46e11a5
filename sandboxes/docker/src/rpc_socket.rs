//! A socket for tool calls. Through the engine, each would pass three more processes.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};

use toolcell_core::PrivateFolder;
use toolcell_core::private_folder;
use toolcell_native::Bind;

/// Where the supervisor looks for it.
const TARGET: &str = "/dev/toolcell-rpc";

pub struct RpcSocket {
    listener: UnixListener,
    _folder: PrivateFolder,
}

impl RpcSocket {
    pub fn new() -> io::Result<(Self, Bind)> {
        let folder = private_folder()?;
        let path = folder.path().join("rpc");
        let listener = UnixListener::bind(&path)?;
        listener.set_nonblocking(true)?;
        // For the container's user. The folder keeps this machine's users out.
        fs::set_permissions(&path, Permissions::from_mode(0o666))?;
        let bind =
            Bind { source: path.display().to_string(), target: TARGET.into(), writable: false };
        Ok((Self { listener, _folder: folder }, bind))
    }

    /// The supervisor has connected by now, unless its runtime forbids that. Nothing else ever can.
    pub fn accept(self) -> Option<UnixStream> {
        Some(self.listener.accept().ok()?.0)
    }
}
