//! Detects instruction sets and dispatches to them.

use super::Simd;
#[cfg(target_arch = "aarch64")]
use super::neon::Neon;
#[cfg(any(test, not(target_arch = "x86_64")))]
use super::portable::Portable;
#[cfg(target_arch = "x86_64")]
use super::{avx2::Avx2, avx512::Avx512, sse2::Sse2};
use std::ffi::CStr;

/// An instruction set that this CPU has.
#[derive(Clone, Copy, Debug)]
pub enum Isa {
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512),
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2),
    #[cfg(target_arch = "x86_64")]
    Sse2(Sse2),
    #[cfg(target_arch = "aarch64")]
    Neon(Neon),
    #[cfg(target_feature = "simd128")]
    Simd128(super::simd128::Simd128),
    /// Every x86-64 CPU has SSE2, so there only the tests build it.
    #[cfg(any(test, not(target_arch = "x86_64")))]
    Scalar(Portable<4>),
    /// Exercises AVX-512's blocking and tails on any x86 CPU.
    #[cfg(all(test, target_arch = "x86_64"))]
    Wide(Portable<16>),
}

/// Evaluates `$body` with `$simd` bound to the token of `$isa`, in a function compiled for it.
macro_rules! dispatch {
    ($isa:expr, $simd:ident => $body:expr) => {
        match $isa {
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::Avx512($simd) => dispatch!(@enter $simd, $body),
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::Avx2($simd) => dispatch!(@enter $simd, $body),
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::Sse2($simd) => dispatch!(@enter $simd, $body),
            #[cfg(target_arch = "aarch64")]
            $crate::simd::Isa::Neon($simd) => dispatch!(@enter $simd, $body),
            #[cfg(target_feature = "simd128")]
            $crate::simd::Isa::Simd128($simd) => dispatch!(@enter $simd, $body),
            #[cfg(any(test, not(target_arch = "x86_64")))]
            $crate::simd::Isa::Scalar($simd) => dispatch!(@enter $simd, $body),
            #[cfg(all(test, target_arch = "x86_64"))]
            $crate::simd::Isa::Wide($simd) => dispatch!(@enter $simd, $body),
        }
    };
    (@enter $simd:ident, $body:expr) => {
        $crate::simd::Simd::enter($simd, #[inline(always)] move || $body)
    };
}
pub(crate) use dispatch;

impl Isa {
    /// What every CPU of this architecture has, by name.
    #[cfg(target_arch = "x86_64")]
    pub const BASELINE: (&CStr, Isa) = (c"sse2", Isa::Sse2(Sse2));
    #[cfg(not(target_arch = "x86_64"))]
    pub const BASELINE: (&CStr, Isa) = (c"scalar", Isa::Scalar(Portable));

    /// Every instruction set of this architecture by name, widest first; `None` where the CPU or the build lacks it.
    pub fn known() -> impl Iterator<Item = (&'static CStr, Option<Isa>)> {
        [
            #[cfg(target_arch = "x86_64")]
            (c"avx512", Avx512::detect().map(Isa::Avx512)),
            #[cfg(target_arch = "x86_64")]
            (c"avx2", Avx2::detect().map(Isa::Avx2)),
            #[cfg(target_arch = "x86_64")]
            (c"sse2", Some(Isa::Sse2(Sse2))),
            #[cfg(target_arch = "aarch64")]
            (c"neon", Some(Isa::Neon(Neon))),
            #[cfg(target_feature = "simd128")]
            (c"simd128", Some(Isa::Simd128(super::simd128::Simd128))),
            (c"scalar", cfg!(not(target_arch = "x86_64")).then_some(Isa::BASELINE.1)),
        ]
        .into_iter()
    }

    /// Everything that can run here.
    #[cfg(test)]
    pub fn testable() -> Vec<Isa> {
        let emulated = [
            #[cfg(target_arch = "x86_64")]
            Isa::Scalar(Portable),
            #[cfg(target_arch = "x86_64")]
            Isa::Wide(Portable),
        ];
        Isa::known().filter_map(|(_, isa)| isa).chain(emulated).collect()
    }

    /// The sets that have no masked loads and stores, which a sanitizer cannot see.
    #[cfg(test)]
    pub const PORTABLE: &[Isa] = &[
        Isa::Scalar(Portable),
        #[cfg(target_arch = "x86_64")]
        Isa::Wide(Portable),
    ];

    /// An instruction set that wastes fewer lanes on rows of only `len` floats, or else this one.
    pub fn fitting(self, len: usize) -> Isa {
        match (self, len) {
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx512(wide), ..=Avx2::LANES) => Isa::Avx2(wide.narrow()),
            _ => self,
        }
    }

    /// Floats in a vector.
    pub fn lanes(self) -> usize {
        self.shape().0
    }

    /// Floats across a GEMM register tile.
    pub fn tile_columns(self) -> usize {
        self.shape().0 * self.shape().1
    }

    fn shape(self) -> (usize, usize) {
        fn of<S: Simd>(_: S) -> (usize, usize) {
            (S::LANES, S::TILE_VECTORS)
        }
        match self {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512(simd) => of(simd),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2(simd) => of(simd),
            #[cfg(target_arch = "x86_64")]
            Isa::Sse2(simd) => of(simd),
            #[cfg(target_arch = "aarch64")]
            Isa::Neon(simd) => of(simd),
            #[cfg(target_feature = "simd128")]
            Isa::Simd128(simd) => of(simd),
            #[cfg(any(test, not(target_arch = "x86_64")))]
            Isa::Scalar(simd) => of(simd),
            #[cfg(all(test, target_arch = "x86_64"))]
            Isa::Wide(simd) => of(simd),
        }
    }
}
