//! The few instructions that the compiler does not choose by itself, and their portable
//! equivalents.
#![allow(unsafe_code)]

#[cfg(not(all(target_arch = "x86_64", not(ringtap_loom))))]
pub(crate) use portable::*;
#[cfg(all(target_arch = "x86_64", not(ringtap_loom)))]
pub(crate) use x86_64::*;

#[cfg(all(target_arch = "x86_64", not(ringtap_loom)))]
mod x86_64 {
    use std::arch::asm;
    use std::arch::x86_64::{__m128i, _mm_cmpeq_epi8, _mm_movemask_epi8, _mm_setzero_si128};

    use crate::atomic::AtomicU64;

    /// Stores the first four words with two vector stores, because the number of stores limits the
    /// speed of a push.
    #[inline(always)]
    pub(crate) fn store_first_four(slot: &[AtomicU64; 6], words: &[u64; 6]) {
        let [low, high, _]: [__m128i; 3] = bytemuck::cast(*words);
        // SAFETY: it writes the first 32 bytes of `slot`, as relaxed stores would. They need not be
        // atomic word by word: a reader keeps a copy only if no store can have raced with it.
        unsafe {
            asm!(
                "movups [{slot}], {low}",
                "movups [{slot} + 16], {high}",
                slot = in(reg) slot.as_ptr(),
                low = in(xmm_reg) low,
                high = in(xmm_reg) high,
                options(nostack, preserves_flags),
            );
        }
    }

    /// Stores all six words with three vector stores.
    #[inline(always)]
    pub(crate) fn store_six(slot: &[AtomicU64; 6], words: &[u64; 6]) {
        store_first_four(slot, words);
        let [_, _, last]: [__m128i; 3] = bytemuck::cast(*words);
        // SAFETY: it writes the last 16 bytes of `slot`, and otherwise as in `store_first_four`.
        unsafe {
            asm!(
                "movups [{slot} + 32], {last}",
                slot = in(reg) slot.as_ptr(),
                last = in(xmm_reg) last,
                options(nostack, preserves_flags),
            );
        }
    }

    #[inline(always)]
    pub(crate) fn prefetch_for_writing(address: *const u8) {
        // SAFETY: a prefetch changes no memory and never faults, wherever it points.
        unsafe {
            asm!("prefetchw [{}]", in(reg) address, options(nostack, preserves_flags, readonly))
        }
    }

    #[inline(always)]
    pub(crate) fn prefetch_for_reading(address: *const u8) {
        // SAFETY: as in `prefetch_for_writing`.
        unsafe {
            asm!("prefetcht1 [{}]", in(reg) address, options(nostack, preserves_flags, readonly))
        }
    }

    /// Loads the first four words with two vector loads.
    #[inline(always)]
    pub(crate) fn load_first_four(slot: &[AtomicU64; 6]) -> [u64; 4] {
        let low: __m128i;
        let high: __m128i;
        // SAFETY: it reads the first 32 bytes of `slot`, as relaxed loads would. They need not be
        // atomic word by word: a reader keeps a copy only if no store can have raced with it.
        unsafe {
            asm!(
                "movups {low}, [{slot}]",
                "movups {high}, [{slot} + 16]",
                slot = in(reg) slot.as_ptr(),
                low = out(xmm_reg) low,
                high = out(xmm_reg) high,
                options(nostack, preserves_flags, readonly),
            );
        }
        bytemuck::cast([low, high])
    }

    /// Returns a mask with a bit set for each byte that is zero.
    #[inline(always)]
    pub(crate) fn zero_bytes(bytes: &[u8; 32]) -> u32 {
        // SAFETY: every x86-64 processor has SSE2, and these touch no memory.
        let zeroes_in =
            |half| unsafe { _mm_movemask_epi8(_mm_cmpeq_epi8(half, _mm_setzero_si128())) as u32 };
        let [low, high]: [__m128i; 2] = bytemuck::cast(*bytes);
        zeroes_in(low) | zeroes_in(high) << 16
    }
}

#[cfg(not(all(target_arch = "x86_64", not(ringtap_loom))))]
mod portable {
    use crate::atomic::{AtomicU64, Ordering};

    #[inline(always)]
    pub(crate) fn store_first_four(slot: &[AtomicU64; 6], words: &[u64; 6]) {
        for index in 0..4 {
            slot[index].store(words[index], Ordering::Relaxed);
        }
    }

    #[inline(always)]
    pub(crate) fn store_six(slot: &[AtomicU64; 6], words: &[u64; 6]) {
        for (word, value) in slot.iter().zip(words) {
            word.store(*value, Ordering::Relaxed);
        }
    }

    #[inline(always)]
    pub(crate) fn load_first_four(slot: &[AtomicU64; 6]) -> [u64; 4] {
        std::array::from_fn(|index| slot[index].load(Ordering::Relaxed))
    }

    #[inline(always)]
    pub(crate) fn prefetch_for_writing(_: *const u8) {}

    #[inline(always)]
    pub(crate) fn prefetch_for_reading(_: *const u8) {}

    #[inline(always)]
    pub(crate) fn zero_bytes(bytes: &[u8; 32]) -> u32 {
        (0..32).fold(0, |zeroes, at| zeroes | u32::from(bytes[at] == 0) << at)
    }
}
