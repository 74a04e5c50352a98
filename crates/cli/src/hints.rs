//! The commands that a Linux host runs to connect.

use ripstop_spec::Nqn;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

/// One line to load the driver, and one for each way to connect.
pub fn connect_lines(addresses: &[SocketAddr], nqn: &Nqn, host: Option<&Nqn>) -> Vec<String> {
    let host = host.map(|host| format!(" -q {}", shell_word(host.as_str()))).unwrap_or_default();
    let connect = |address: &SocketAddr| {
        let (ip, port, nqn) =
            (real_address(address.ip()), address.port(), shell_word(nqn.as_str()));
        format!("sudo nvme connect -t tcp -a {ip} -s {port} -n {nqn}{host}")
    };
    std::iter::once("sudo modprobe nvme-tcp".to_owned())
        .chain(addresses.iter().map(connect))
        .collect()
}

/// An address that a wildcard listens on: that of a network card if there is one.
fn real_address(bound: IpAddr) -> IpAddr {
    if !bound.is_unspecified() {
        return bound;
    }
    let mut interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    interfaces.retain(|interface| {
        interface.ip().is_ipv4() == bound.is_ipv4()
            && interface.is_oper_up()
            && !interface.is_loopback()
            && !interface.is_link_local()
    });
    let loopback =
        if bound.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() };
    interfaces.first().map_or(loopback, if_addrs::Interface::ip)
}

fn shell_word(text: &str) -> String {
    shlex::try_quote(text).unwrap_or_default().into_owned()
}
