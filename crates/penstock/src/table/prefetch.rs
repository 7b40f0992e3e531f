//! The crate's only `unsafe`.
//!
//! A decision on a large table spends most of its time waiting for one cache line. Asking for it
//! before reading the clock and taking the lock lets all three overlap, and lets a batch wait for
//! all of its lines at once. Stable Rust has no safe way to ask.
#![allow(unsafe_code)]

/// Starts loading the cache line at `address`, which need not be valid.
#[inline(always)]
pub(super) fn prefetch(address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults and has no visible effect, and every x86-64 has SSE.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(
            std::ptr::without_provenance(address),
        );
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
