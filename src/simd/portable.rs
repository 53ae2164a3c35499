//! Vectors as plain arrays, for any CPU.

use super::Simd;
use bytemuck::cast;
use std::array::from_fn;

#[derive(Clone, Copy, Debug)]
pub struct Portable<const N: usize>;

/// Defines trait methods. Inlining 16 scalar lanes into every kernel would triple the tests' build time.
macro_rules! operations {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty $body:block)*) => {$(
        #[cfg_attr(test, inline(never))]
        #[cfg_attr(not(test), inline(always))]
        fn $name(self, $($argument: $type),*) -> $result $body
    )*};
}

/// Defines them by what they compute in one lane.
macro_rules! lanewise {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty $body:block)*) => {
        operations! {$(
            fn $name($($argument: [$type; N]),*) -> [$result; N] {
                let mut result = [Default::default(); N];
                for lane in 0..N {
                    $(let $argument = $argument[lane];)*
                    result[lane] = $body;
                }
                result
            }
        )*}
    };
}

#[inline(always)]
fn by_halves(a: f32, b: f32, operation: impl Fn(u16, u16) -> u16) -> f32 {
    let [a, b]: [[u16; 2]; 2] = [cast(a), cast(b)];
    cast([operation(a[0], b[0]), operation(a[1], b[1])])
}

// SAFETY: it needs no feature, and each access is of one vector or of the lanes named.
unsafe impl<const N: usize> Simd for Portable<N> {
    const LANES: usize = N;
    const TILE_VECTORS: usize = if N == 16 { 4 } else { 2 };
    const UNROLLS: bool = false;
    type Vector = [f32; N];
    type Mask = [bool; N];
    type Square = [[f32; N]; N];

    enter_with!();

    lanewise! {
        fn add(a: f32, b: f32) -> f32 { a + b }
        fn sub(a: f32, b: f32) -> f32 { a - b }
        fn mul(a: f32, b: f32) -> f32 { a * b }
        fn div(a: f32, b: f32) -> f32 { a / b }
        fn mul_add(a: f32, b: f32, c: f32) -> f32 { a * b + c }
        fn max(a: f32, b: f32) -> f32 { if a > b { a } else { b } }
        fn min(a: f32, b: f32) -> f32 { if a < b { a } else { b } }
        fn max_or_nan(a: f32, b: f32) -> f32 { if a > b || a.is_nan() { a } else { b } }
        fn shift_into_exponent(a: f32) -> f32 { f32::from_bits(a.to_bits() << 23) }
        fn greater(a: f32, b: f32) -> bool { a > b }
        fn equal(a: f32, b: f32) -> bool { a == b }
        fn sign_bit(a: f32) -> bool { a.is_sign_negative() }
        fn select(mask: bool, set: f32, clear: f32) -> f32 { if mask { set } else { clear } }
        fn add_integers(a: f32, b: f32) -> f32 { f32::from_bits(a.to_bits().wrapping_add(b.to_bits())) }
        fn sub_integers(a: f32, b: f32) -> f32 { f32::from_bits(a.to_bits().wrapping_sub(b.to_bits())) }
        fn add_pairs(a: f32, b: f32) -> f32 { by_halves(a, b, u16::wrapping_add) }
        fn sub_pairs(a: f32, b: f32) -> f32 { by_halves(a, b, u16::wrapping_sub) }
    }

    operations! {
        fn splat(value: f32) -> [f32; N] { [value; N] }
        fn splat_two(lanes: u64) -> [f32; N] { from_fn(|lane| cast::<u64, [f32; 2]>(lanes)[lane % 2]) }
        fn evens(a: [f32; N], b: [f32; N]) -> [f32; N] { from_fn(|lane| [a, b].as_flattened()[2 * lane]) }
        fn odds(a: [f32; N], b: [f32; N]) -> [f32; N] { from_fn(|lane| [a, b].as_flattened()[2 * lane + 1]) }
        fn sum(a: [f32; N]) -> f32 { a.iter().sum() }
        fn square(fill: [f32; N]) -> Self::Square { [fill; N] }
        fn transpose(rows: Self::Square) -> Self::Square { from_fn(|column| from_fn(|row| rows[row][column])) }
        fn and_bits(a: [f32; N], mask: u32) -> [f32; N] { a.map(|lane| f32::from_bits(lane.to_bits() & mask)) }
        fn xor_bits(a: [f32; N], mask: u32) -> [f32; N] { a.map(|lane| f32::from_bits(lane.to_bits() ^ mask)) }
        fn shift_right(a: [f32; N], bits: u32) -> [f32; N] { a.map(|lane| f32::from_bits(lane.to_bits() >> bits)) }
        fn shift_right_signed(a: [f32; N], bits: u32) -> [f32; N] { a.map(|lane| cast(cast::<f32, i32>(lane) >> bits)) }
        fn narrow_to_bytes(integers: [[f32; N]; 4]) -> [f32; N] {
            let byte = |at: usize| cast::<f32, i32>(integers.as_flattened()[at]).clamp(0, u8::MAX.into()) as u8;
            from_fn(|lane| f32::from_ne_bytes(from_fn(|place| byte(4 * lane + place))))
        }
    }

    #[inline(always)]
    unsafe fn read(self, from: *const f32) -> [f32; N] {
        // SAFETY: the caller vouches for the memory.
        unsafe { from.cast::<[f32; N]>().read_unaligned() }
    }

    #[inline]
    unsafe fn read_halves(self, from: *const u16) -> [f32; N] {
        // SAFETY: the caller vouches for the memory.
        unsafe { from.cast::<[u16; N]>().read_unaligned() }
            .map(|bits| half::f16::from_bits(bits).to_f32_const())
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut f32, value: [f32; N]) {
        // SAFETY: the caller vouches for the memory.
        unsafe { to.cast::<[f32; N]>().write_unaligned(value) }
    }
}
