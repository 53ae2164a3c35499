//! The vector operations that kernels are written over, and the instruction sets that supply them.
//!
//! Each instruction set is a zero-sized token that only detection creates, so holding one makes its
//! intrinsics safe to call.

/// Defines trait methods whose bodies are intrinsics of the token's instruction set.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64", target_feature = "simd128"))]
macro_rules! intrinsics {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty $body:block)*) => {$(
        #[allow(unused_unsafe, reason = "WebAssembly's intrinsics are safe")]
        #[inline(always)]
        fn $name(self, $($argument: $type),*) -> $result {
            // SAFETY: the token proves that the CPU has these instructions, and none touches memory.
            unsafe { $body }
        }
    )*};
}

/// Defines [`Simd::enter`], for the CPU features that the build does not already assume.
///
/// The work is in methods of the closure, because the compiler then builds each kernel along with its own
/// module. As methods of the token, all kernels would be one unit that no second core can help with.
macro_rules! enter_with {
    ($($features:literal)?) => {
        #[inline(always)]
        fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
            trait Kernel<R>: FnOnce() -> R + Sized {
                /// Compiled without the features, so that a nested call stays a call.
                #[inline(never)]
                fn start(self) -> R {
                    // SAFETY: only `enter` calls this, and its token proves that the CPU has the features.
                    unsafe { self.compiled() }
                }

                $(#[target_feature(enable = $features)])?
                unsafe fn compiled(self) -> R {
                    self()
                }
            }
            impl<R, F: FnOnce() -> R> Kernel<R> for F {}
            kernel.start()
        }
    };
}

/// Defines [`Simd::pin`] for a class of registers.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! pin_in {
    ($class:ident, $vector:ty, $feature:literal, $comment:literal) => {
        #[inline(always)]
        fn pin(self, a: $vector) -> $vector {
            #[inline]
            #[target_feature(enable = $feature)]
            fn pinned(mut a: $vector) -> $vector {
                // SAFETY: the block holds no instruction.
                unsafe { std::arch::asm!($comment, inout($class) a, options(nomem, nostack, preserves_flags)) };
                a
            }
            // SAFETY: the token proves that the CPU has the feature.
            unsafe { pinned(a) }
        }
    };
}

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod isa;
#[cfg(target_arch = "aarch64")]
mod neon;
#[cfg(any(test, not(target_arch = "x86_64")))]
mod portable;
#[cfg(target_arch = "x86_64")]
mod shuffle;
#[cfg(target_feature = "simd128")]
mod simd128;
mod span;
#[cfg(target_arch = "x86_64")]
mod sse2;
#[cfg(test)]
mod tests;
mod word;

pub use isa::Isa;
pub(crate) use isa::dispatch;
#[cfg(target_arch = "x86_64")]
pub use shuffle::ShufflesBytes;
pub use span::{Dst, Grid, GridShape, Listed, ListedTogether, Offsets, Span, Src, Walk};

#[cfg(target_arch = "aarch64")]
pub use word::NeonBytes;
pub(crate) use word::return_with_fused_quads;
#[cfg(target_arch = "x86_64")]
pub use word::{Avx512Bytes, Avx512Vnni, AvxVnni, AvxVnniBytes, SmallQuads};
pub use word::{Multiplier, Plain, QuadMultiplier};

use std::ops::{IndexMut, Range};

/// Floats in the widest vector. Packed operands come in panels this wide.
pub const PANEL: usize = 16;

/// A cache line.
pub const LINE_BYTES: usize = 64;
pub const LINE_FLOATS: usize = LINE_BYTES / size_of::<f32>();

/// Rows of the GEMM's register tile.
pub const TILE_ROWS: usize = 6;

/// Columns of the widest register tile.
pub const MAX_TILE_COLUMNS: usize = 4 * PANEL;

/// One instruction set. Whatever calls these must inline into [`Simd::enter`], or each becomes a call. The
/// defaults that go lane by lane are calls in the tests, which then build much sooner.
///
/// # Safety
/// A value of the type proves that the CPU has the instructions. `LANES` is at most [`PANEL`], and the methods
/// that take a pointer touch no memory but what they describe: the spans' bounds checks count on both.
pub unsafe trait Simd: Copy {
    /// Floats in a vector.
    const LANES: usize;
    /// Vectors across a GEMM register tile.
    const TILE_VECTORS: usize;
    /// Whether unrolling the GEMM's loop is worth its code and build time.
    const UNROLLS: bool = Self::LANES * Self::TILE_VECTORS >= PANEL;
    /// Whether [`Simd::scale_add_by_lane`] is one instruction, and the registers hold a tile with its factors.
    const MULTIPLIES_BY_LANE: bool = false;
    type Vector: Copy;
    type Mask: Copy;
    /// `LANES` vectors.
    type Square: IndexMut<usize, Output = Self::Vector> + AsMut<[Self::Vector]>;

    /// Runs `kernel`, which must be `#[inline(always)]`, in a function of its own that is compiled for this
    /// instruction set.
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R;

    fn splat(self, value: f32) -> Self::Vector;
    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn sub(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn mul(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn div(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// `a * b + c`, fused where the CPU can.
    fn mul_add(self, a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector;
    /// NaN where `b` is. A NaN in `a` may be lost.
    fn max(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// As [`Simd::max`].
    fn min(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// NaN where either is.
    fn max_or_nan(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// Shifts each lane's bits left by 23, which turns a biased exponent into a power of two.
    fn shift_into_exponent(self, a: Self::Vector) -> Self::Vector;

    // These take the bits of each lane as one integer, or as a *pair* of 16-bit ones. Sums wrap.
    fn add_integers(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn sub_integers(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn add_pairs(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn sub_pairs(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn and_bits(self, a: Self::Vector, mask: u32) -> Self::Vector;
    fn xor_bits(self, a: Self::Vector, mask: u32) -> Self::Vector;
    fn shift_right(self, a: Self::Vector, bits: u32) -> Self::Vector;
    fn shift_right_signed(self, a: Self::Vector, bits: u32) -> Self::Vector;
    /// Repeats the bits of two lanes.
    fn splat_two(self, lanes: u64) -> Self::Vector;
    /// All the integers in order, each held between 0 and 255.
    fn narrow_to_bytes(self, integers: [Self::Vector; 4]) -> Self::Vector;

    fn greater(self, a: Self::Vector, b: Self::Vector) -> Self::Mask;
    fn equal(self, a: Self::Vector, b: Self::Vector) -> Self::Mask;
    fn sign_bit(self, a: Self::Vector) -> Self::Mask;
    fn select(self, mask: Self::Mask, set: Self::Vector, clear: Self::Vector) -> Self::Vector;

    /// Lanes 0, 2, 4, … of `a` followed by those of `b`.
    fn evens(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// Lanes 1, 3, 5, … of `a` followed by those of `b`.
    fn odds(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn sum(self, a: Self::Vector) -> f32;
    fn square(self, fill: Self::Vector) -> Self::Square;
    fn transpose(self, rows: Self::Square) -> Self::Square;

    /// # Safety
    /// `LANES` floats at `from` are readable. They need not be aligned.
    unsafe fn read(self, from: *const f32) -> Self::Vector;
    /// Converts IEEE halves.
    ///
    /// # Safety
    /// `LANES` halves at `from` are readable.
    unsafe fn read_halves(self, from: *const u16) -> Self::Vector;
    /// # Safety
    /// `LANES` floats at `to` are writable. They need not be aligned.
    unsafe fn write(self, to: *mut f32, value: Self::Vector);

    /// Widens bytes to 32-bit integers.
    ///
    /// # Safety
    /// `LANES` bytes at `from` are readable.
    #[cfg_attr(not(test), inline(always))]
    #[cfg_attr(test, inline(never))]
    unsafe fn read_bytes(self, from: *const u8) -> Self::Vector {
        let mut lanes = [0u32; PANEL];
        for lane in 0..Self::LANES {
            // SAFETY: the caller vouches for this byte.
            lanes[lane] = unsafe { from.add(lane).read() }.into();
        }
        self.vector_of(&bytemuck::cast(lanes))
    }

    /// Widens signed bytes to 16-bit integers.
    ///
    /// # Safety
    /// Twice `LANES` bytes at `from` are readable.
    #[cfg_attr(not(test), inline(always))]
    #[cfg_attr(test, inline(never))]
    unsafe fn read_bytes_as_pairs(self, from: *const i8) -> Self::Vector {
        let mut halves = [0i16; 2 * PANEL];
        for index in 0..2 * Self::LANES {
            // SAFETY: the caller vouches for this byte.
            halves[index] = unsafe { from.add(index).read() }.into();
        }
        self.vector_of(&bytemuck::cast(halves))
    }

    /// Writes past the caches, where the CPU can.
    ///
    /// # Safety
    /// As for `write`, and `to` is aligned to the vector. [`Simd::finish_streaming`] must come before any
    /// other access to that memory.
    #[inline(always)]
    unsafe fn stream(self, to: *mut f32, value: Self::Vector) {
        // SAFETY: the caller vouches for the memory.
        unsafe { self.write(to, value) }
    }

    #[inline(always)]
    fn finish_streaming(self) {}

    /// Reads the given lanes, and takes the others from `fill`.
    ///
    /// # Safety
    /// Both ends of `lanes` are at most `LANES`, and `from + i` is readable for each `i` in it.
    #[cfg_attr(not(test), inline(always))]
    #[cfg_attr(test, inline(never))]
    unsafe fn read_lanes(self, from: *const f32, lanes: Range<usize>, fill: Self::Vector) -> Self::Vector {
        let mut values = self.to_array(fill);
        for lane in 0..Self::LANES {
            if lanes.contains(&lane) {
                // SAFETY: the caller vouches for this lane.
                values[lane] = unsafe { from.wrapping_add(lane).read_unaligned() };
            }
        }
        self.vector_of(&values)
    }

    /// # Safety
    /// `count` is below `LANES`, and that many floats at `to` are writable.
    #[cfg_attr(not(test), inline(always))]
    #[cfg_attr(test, inline(never))]
    unsafe fn write_first(self, to: *mut f32, count: usize, value: Self::Vector) {
        let values = self.to_array(value);
        for lane in 0..Self::LANES - 1 {
            if lane < count {
                // SAFETY: the caller vouches for this lane.
                unsafe { to.add(lane).write(values[lane]) };
            }
        }
    }

    /// [`Simd::LANES`], for code that has the token but not its type's name.
    #[inline(always)]
    fn lanes(self) -> usize {
        Self::LANES
    }

    #[inline(always)]
    fn zero(self) -> Self::Vector {
        self.splat(0.0)
    }

    /// The larger of `peak`, which is not negative, and the magnitude of `a`. NaN where either is.
    #[inline(always)]
    fn raise_peak(self, peak: Self::Vector, a: Self::Vector) -> Self::Vector {
        self.max_or_nan(peak, self.max(self.sub(self.zero(), a), a))
    }

    /// Returns `a`, in a register and at this point of the program. Without it the scheduler reorders an
    /// unrolled loop until sums spill, or until two updates of one sum wait for each other.
    #[inline(always)]
    fn pin(self, a: Self::Vector) -> Self::Vector {
        a
    }

    /// `a * factor + c`.
    #[inline(always)]
    fn scale_add(self, a: Self::Vector, factor: f32, c: Self::Vector) -> Self::Vector {
        self.mul_add(a, self.splat(factor), c)
    }

    /// `a * factors[lane] + c`, for a lane that the compiler knows.
    #[inline(always)]
    fn scale_add_by_lane(
        self,
        a: Self::Vector,
        factors: Self::Vector,
        lane: usize,
        c: Self::Vector,
    ) -> Self::Vector {
        self.scale_add(a, self.to_array(factors)[lane], c)
    }

    #[cfg_attr(not(test), inline(always))]
    #[cfg_attr(test, inline(never))]
    fn sqrt(self, a: Self::Vector) -> Self::Vector {
        self.vector_of(&self.to_array(a).map(f32::sqrt))
    }

    /// Rounds to 16-bit integers, which must hold them, and puts one of each operand in each lane's bits.
    #[cfg_attr(not(test), inline(always))]
    #[cfg_attr(test, inline(never))]
    fn round_to_pairs(self, low: Self::Vector, high: Self::Vector) -> Self::Vector {
        let [low, high] =
            [low, high].map(|half| self.to_array(half).map(|value| value.round_ties_even() as i16 as u16));
        self.vector_of(&std::array::from_fn(|lane| {
            f32::from_bits(u32::from(high[lane]) << 16 | u32::from(low[lane]))
        }))
    }

    /// Adds both products of each lane's pair to the 32-bit integer in the bits of `sums`.
    #[cfg_attr(not(test), inline(always))]
    #[cfg_attr(test, inline(never))]
    fn mul_add_pairs(self, a: Self::Vector, b: Self::Vector, sums: Self::Vector) -> Self::Vector {
        let [a, b, sums] = [a, b, sums].map(|vector| self.to_array(vector).map(|lane| lane.to_bits() as i32));
        let product = |lane: usize, shift: u32| (a[lane] << shift >> 16) * (b[lane] << shift >> 16);
        let sum = |lane: usize| sums[lane].wrapping_add(product(lane, 0)).wrapping_add(product(lane, 16));
        self.vector_of(&std::array::from_fn(|lane| f32::from_bits(sum(lane) as u32)))
    }

    /// The values of the 32-bit integers in the bits of `a`.
    #[cfg_attr(not(test), inline(always))]
    #[cfg_attr(test, inline(never))]
    fn integers_to_floats(self, a: Self::Vector) -> Self::Vector {
        self.vector_of(&self.to_array(a).map(|lane| lane.to_bits() as i32 as f32))
    }

    /// Repeats a 32-bit integer.
    #[inline(always)]
    fn splat_integer(self, value: i32) -> Self::Vector {
        self.splat(bytemuck::cast(value))
    }

    /// 0, 1, 2, …
    #[inline(always)]
    fn lane_numbers(self) -> Self::Vector {
        self.vector_of(&std::array::from_fn(|lane| lane as f32))
    }

    /// The lanes, followed by zeros.
    #[inline(always)]
    fn to_array(self, a: Self::Vector) -> [f32; PANEL] {
        let mut values = [0.0; PANEL];
        // SAFETY: no vector is wider than a panel.
        unsafe { self.write(values.as_mut_ptr(), a) };
        values
    }

    /// The first `LANES` values.
    #[inline(always)]
    fn vector_of(self, values: &[f32; PANEL]) -> Self::Vector {
        // SAFETY: no vector is wider than a panel.
        unsafe { self.read(values.as_ptr()) }
    }
}
