//! Checks which local user owns the other end of a peer connection.
//!
//! Peers without TLS connect over loopback, which every local user can reach. So each end asks the
//! kernel who owns the other, and accepts only its own user and root, who can read the data folder
//! anyway. Only Linux can tell, through sock_diag(7), so the check passes on other systems.
//! sock_diag looks up a single socket, whereas reading `/proc/net/tcp` can take seconds on a busy
//! machine.

use std::{
    io::{self, Read, Write},
    net::{IpAddr, SocketAddr},
};

use bytes::BufMut;
use socket2::{Socket, Type};
use tokio::net::TcpStream;

const AF_INET: u8 = 2;
const AF_INET6: u8 = 10;
const AF_NETLINK: i32 = 16;
const NETLINK_SOCK_DIAG: i32 = 4;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const NLM_F_REQUEST: u16 = 1;
const IPPROTO_TCP: u8 = 6;
const TCP_ESTABLISHED: u8 = 1;
const TCP_LISTEN: u8 = 10;

/// Checks the owner of the connecting end of an accepted connection.
pub fn check_caller(socket: &TcpStream) -> io::Result<()> {
    // A socket that has been closed counts as root's, but is in another state.
    check(socket.peer_addr()?, socket.local_addr()?, TCP_ESTABLISHED)
}

/// Checks the owner of the listening socket that an outgoing connection reached.
pub fn check_listener(socket: &TcpStream) -> io::Result<()> {
    let far = socket.peer_addr()?;
    check(far, SocketAddr::new(far.ip(), 0), TCP_LISTEN)
}

fn check(at: SocketAddr, connected_to: SocketAddr, state: u8) -> io::Result<()> {
    if cfg!(not(target_os = "linux")) {
        return Ok(());
    }
    let problem = match look_up(at, connected_to) {
        Ok(Some(found))
            if [0, rustix::process::geteuid().as_raw()]
                .map(|user| (state, user))
                .contains(&found) =>
        {
            return Ok(());
        }
        Ok(_) => "it does not belong to this node's user or to root".to_owned(),
        Err(error) => format!("the kernel does not say whose it is ({error})"),
    };
    Err(io::Error::other(format!(
        "a peer has no TLS, and {problem}; run the nodes of one machine as one user, or give them \
         certificates"
    )))
}

/// The TCP state and the owner's user id of a socket, if the socket is on this machine.
fn look_up(at: SocketAddr, connected_to: SocketAddr) -> io::Result<Option<(u8, u32)>> {
    let ends = [at, connected_to];
    let family = if at.ip().to_canonical().is_ipv4() { AF_INET } else { AF_INET6 };
    // A `nlmsghdr`, and an `inet_diag_req_v2` for any state, interface and cookie.
    let mut request = Vec::new();
    request.put_u32_ne(72);
    request.put_u16_ne(SOCK_DIAG_BY_FAMILY);
    request.put_u16_ne(NLM_F_REQUEST);
    request.put_bytes(0, 8);
    request.put_slice(&[family, IPPROTO_TCP, 0, 0]);
    request.put_u32_ne(u32::MAX);
    ends.iter().for_each(|end| request.put_u16(end.port()));
    ends.iter().for_each(|end| match end.ip().to_canonical() {
        IpAddr::V4(address) => request.put_u128(u128::from(address.to_bits()) << 96),
        IpAddr::V6(address) => request.put_u128(address.to_bits()),
    });
    request.put_u32_ne(0);
    request.put_u64_ne(u64::MAX);

    // The kernel has answered by the time that the write returns.
    let mut kernel = Socket::new(AF_NETLINK.into(), Type::DGRAM, Some(NETLINK_SOCK_DIAG.into()))?;
    kernel.set_nonblocking(true)?;
    kernel.write_all(&request)?;
    let mut answer = [0; 1024];
    let length = kernel.read(&mut answer)?;
    // A `nlmsghdr` and an `inet_diag_msg`, unless it is an error.
    let is_found = length >= 84 && answer[4..6] == SOCK_DIAG_BY_FAMILY.to_ne_bytes();
    let user = u32::from_ne_bytes([answer[80], answer[81], answer[82], answer[83]]);
    Ok(is_found.then_some((answer[17], user)))
}
