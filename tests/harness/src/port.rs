//! Reserves TCP ports, so that a node gets its port back after a restart. The ports lie below the
//! range that the kernel uses for outgoing connections, and a file lock keeps other tests off them,
//! in this process or another.

use std::{fs, net::Ipv4Addr, ops::Range};

use tokio::net::TcpSocket;

const RANGE: Range<u16> = 20_000..26_000;

/// A TCP port, reserved until it is dropped.
pub struct Port {
    number: u16,
    _lock: fs::File,
}

impl Port {
    /// Reserves a port on which nothing listens.
    pub fn reserve() -> Port {
        RANGE.map(|_| fastrand::u16(RANGE)).find_map(Port::try_reserve).expect("a free port")
    }

    /// Reserves the port with this number, unless it is taken.
    pub fn try_reserve(number: u16) -> Option<Port> {
        let user = rustix::process::getuid().as_raw();
        let locks = std::env::temp_dir().join(format!("sillage-ports-{user}"));
        fs::create_dir_all(&locks).expect("a folder for port locks");
        let lock = fs::File::create(locks.join(number.to_string())).ok()?;
        (lock.try_lock().is_ok() && is_free(number)).then_some(Port { number, _lock: lock })
    }

    /// Its number.
    pub fn number(&self) -> u16 {
        self.number
    }
}

/// Binds the port but never listens: a child forked just now could hold a copy of a listening
/// socket, and keep a node off the port.
fn is_free(number: u16) -> bool {
    let bind = |socket: TcpSocket| {
        socket.set_reuseaddr(true)?;
        socket.bind((Ipv4Addr::LOCALHOST, number).into())
    };
    TcpSocket::new_v4().and_then(bind).is_ok()
}
