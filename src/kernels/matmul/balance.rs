//! Evens out the channels of a product before it is rounded to 16 bits.
//!
//! A row is rounded relative to its norm, so one loud channel with faint weights would take all the bits. Therefore
//! each channel of A is multiplied by a factor, its *balance*, and that channel's weights in B are divided by it.

use crate::kernels::elementwise::zip_lines;
use crate::kernels::special::abs;
use crate::simd::{Dst, Isa, Simd, Src, dispatch};

/// Adds to `shares` how much of one filter's magnitude each channel has. Squares would halve the range.
pub fn add_shares(isa: Isa, filter: Src, shares: Dst) {
    dispatch!(isa, simd => {
        let mut sums = [simd.zero(); 2];
        for at in (0..filter.len() as isize).step_by(simd.lanes()) {
            sums = [sums[1], simd.add(sums[0], abs(simd, filter.load_or(simd, at, simd.zero())))];
        }
        let factor = 1.0 / simd.sum(simd.add(sums[0], sums[1]));
        if factor.is_normal() {
            zip_lines(simd, [filter, shares.src()], shares, #[inline(always)] |[weight, share]| {
                simd.scale_add(abs(simd, weight), factor, share)
            });
        }
    });
}

/// Turns the shares of all filters into a balance. Its factors are powers of two, which round nothing, and the largest
/// is 1, so no input overflows.
pub fn shares_to_balance(shares: Dst) {
    const FRACTION_BITS: u32 = (1 << (f32::MANTISSA_DIGITS - 1)) - 1;
    let next_power_of_two = |value: f32| f32::from_bits((value.to_bits() + FRACTION_BITS) & !FRACTION_BITS);
    let largest = (0..shares.len()).map(|channel| shares.get(channel)).fold(0.0, f32::max);
    for channel in 0..shares.len() {
        shares
            .set(channel, if largest > 0.0 { next_power_of_two(shares.get(channel) / largest) } else { 1.0 });
    }
}

/// What B is multiplied by. A channel whose balance is zero has no weights that count.
pub fn invert_balance(isa: Isa, balance: Src, to: Dst) {
    dispatch!(isa, simd => zip_lines(simd, [balance], to, #[inline(always)] |[factor]| {
        simd.select(simd.equal(factor, simd.zero()), factor, simd.div(simd.splat(1.0), factor))
    }));
}
