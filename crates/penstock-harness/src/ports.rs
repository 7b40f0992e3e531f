//! Loopback ports that no other test will take.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::sync::Mutex;

/// Below the range that the kernel hands to outgoing connections.
const FIRST: u16 = 12_000;
const COUNT: u32 = 10_000;

/// A loopback address that is free, and stays reserved until this process ends.
///
/// A server may therefore stop and come back on it.
pub fn free_address() -> SocketAddr {
    // Owning the UDP port of the same number is a claim that other test processes can see.
    static CLAIMS: Mutex<Vec<UdpSocket>> = Mutex::new(Vec::new());
    let start = std::process::id().wrapping_mul(97) % COUNT;
    let (address, claim) = (start..start + COUNT)
        .map(|n| SocketAddr::from((Ipv4Addr::LOCALHOST, FIRST + (n % COUNT) as u16)))
        .filter_map(|address| Some((address, UdpSocket::bind(address).ok()?)))
        .find(|(address, _)| TcpListener::bind(address).is_ok())
        .expect("no loopback port is free");
    CLAIMS.lock().unwrap().push(claim);
    address
}
