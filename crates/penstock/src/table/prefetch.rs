//! The crate's only `unsafe`.
//!
//! A decision on a large table spends most of its time waiting for one cache line. Asking for it
//! before reading the clock and taking the lock lets all three overlap, and lets a batch wait for
//! all of its lines at once. Stable Rust has no safe way to ask.
#![allow(unsafe_code)]

/// Starts taking the cache line at `address + OFFSET` for writing. The address need not be valid.
#[inline(always)]
pub(super) fn prefetch<const OFFSET: usize>(address: usize) {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    // SAFETY: a prefetch never faults and has no visible effect. A processor without this one skips it.
    unsafe {
        std::arch::asm!(
            "prefetchw [{} + {}]",
            in(reg) address,
            const OFFSET,
            options(nostack, nomem, preserves_flags),
        );
    }
    #[cfg(not(all(target_arch = "x86_64", not(miri))))]
    let _ = address;
}
