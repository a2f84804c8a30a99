// SPDX-License-Identifier: GPL-2.0

//! Making siw read a message that it has overlooked.
//!
//! siw replies to a request before it listens for data. A message that arrives in between lies in
//! the socket until more follows, so we repeat the notice that TCP gave too early.
//!
//! An empty READ would make the peer send more, but a peer's siw that is busy sending answers one
//! from the memory of its previous request, which can end the connection.

/// Tells the owner of the TCP socket under `id` if data is waiting there. Sleeps.
///
/// # Safety
///
/// `id` must be alive, and its addresses must not be changing.
pub(super) unsafe fn announce_unread(id: *mut sys::rdma_cm_id) {
    // SAFETY: By the caller's promise. The id holds its namespace, and the storage of an address
    // has the size and alignment of either family's.
    let socket = unsafe {
        let addresses = &raw const (*id).route.addr;
        let local = &raw const (*addresses).src_addr;
        let peer = &raw const (*addresses).dst_addr;
        let net = (*addresses).dev_addr.net;
        let interface = (*addresses).dev_addr.bound_dev_if;
        match u32::from((*local.cast::<sys::sockaddr_in>()).sin_family) {
            sys::AF_INET => sys::tcp4_lookup(net, local.cast(), peer.cast(), interface),
            sys::AF_INET6 => sys::tcp6_lookup(net, local.cast(), peer.cast(), interface),
            _ => return,
        }
    };
    if socket.is_null() {
        return;
    }
    // SAFETY: The lookup gave us a reference. TCP's backlog gives this notice in the same way, under
    // the lock of an established socket with data, so its owner must expect it. The lock also holds
    // back a FIN or a reset, after which siw would take its side apart without that lock.
    unsafe {
        if sys::sk_fullsock(socket) {
            sys::lock_sock(socket);
            if sys::sk_is_established(socket) && sys::sk_has_unread(socket) {
                sys::sk_data_ready(socket);
            }
            sys::release_sock(socket);
        }
        sys::sock_gen_put(socket);
    }
}
