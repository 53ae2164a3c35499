//! The ways to multiply the 32-bit words that the matrix product's depth is made of.

use super::Simd;

/// The multiply-add of one kind of word. As with [`Simd`], holding a value proves that the CPU has it.
pub trait Multiplier<S: Simd>: Copy {
    /// As [`Simd::enter`].
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R;

    fn simd(self) -> S;

    fn mul_add(self, a: S::Vector, b: S::Vector, sums: S::Vector) -> S::Vector;
}

/// One whose words are *quads* of bytes. Those of the second operand are signed.
pub trait QuadMultiplier<S: Simd>: Multiplier<S> {
    /// Whether those of the first are too.
    const IS_SIGNED: bool = false;

    /// With one lane of `a` for all, which the compiler knows.
    #[inline(always)]
    fn mul_add_by_lane(self, a: S::Vector, lane: usize, b: S::Vector, sums: S::Vector) -> S::Vector {
        self.mul_add(self.simd().splat(self.simd().to_array(a)[lane]), b, sums)
    }

    /// Its sums as 32-bit integers.
    #[inline(always)]
    fn total(self, sums: S::Vector) -> S::Vector {
        sums
    }
}

/// Returns `$body` from the caller, if the CPU multiplies and adds any quads in one instruction.
macro_rules! return_with_fused_quads {
    ($isa:expr, $multiplier:ident => $body:expr) => {
        #[cfg(target_arch = "x86_64")]
        if let $crate::simd::Isa::Avx512(simd) = $isa
            && let Some($multiplier) = $crate::simd::Avx512Bytes::detect(simd)
        {
            return $body;
        }
        #[cfg(target_arch = "x86_64")]
        if let $crate::simd::Isa::Avx2(simd) = $isa
            && let Some($multiplier) = $crate::simd::AvxVnniBytes::detect(simd)
        {
            return $body;
        }
        #[cfg(target_arch = "aarch64")]
        if let $crate::simd::Isa::Neon(simd) = $isa
            && let Some($multiplier) = $crate::simd::NeonBytes::detect(simd)
        {
            return $body;
        }
    };
}
pub(crate) use return_with_fused_quads;

/// With the instruction set's own means: a float, or else a pair of 16-bit integers.
#[derive(Clone, Copy)]
pub struct Plain<S, const PAIRS: bool>(pub S);

impl<S: Simd, const PAIRS: bool> Multiplier<S> for Plain<S, PAIRS> {
    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        self.0.enter(kernel)
    }

    #[inline(always)]
    fn simd(self) -> S {
        self.0
    }

    #[inline(always)]
    fn mul_add(self, a: S::Vector, b: S::Vector, sums: S::Vector) -> S::Vector {
        if PAIRS { self.0.mul_add_pairs(a, b, sums) } else { self.0.mul_add(a, b, sums) }
    }
}

/// Defines the token of an extension that adds the products of a word's integers in one instruction. That is in assembly,
/// because the compiler splits the intrinsic into two.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! fused_integers {
    ($name:ident, $simd:ty, $is_detected:expr, $all_features:literal, $class:ident, $instruction:literal) => {
        #[derive(Clone, Copy)]
        pub struct $name($simd);

        impl $name {
            pub fn detect(simd: $simd) -> Option<Self> {
                $is_detected.then_some(Self(simd))
            }
        }

        impl Multiplier<$simd> for $name {
            enter_with!($all_features);

            #[inline(always)]
            fn simd(self) -> $simd {
                self.0
            }

            #[inline(always)]
            fn mul_add(self, a: Vector<$simd>, b: Vector<$simd>, sums: Vector<$simd>) -> Vector<$simd> {
                #[inline]
                #[target_feature(enable = $all_features)]
                fn fused(a: Vector<$simd>, b: Vector<$simd>, mut sums: Vector<$simd>) -> Vector<$simd> {
                    // SAFETY: the instruction touches only the registers that are named.
                    unsafe {
                        std::arch::asm!(
                            $instruction, inout($class) sums, in($class) a, in($class) b,
                            options(nomem, nostack, preserves_flags),
                        );
                    }
                    sums
                }
                // SAFETY: the token proves that the CPU has the features.
                unsafe { fused(a, b, sums) }
            }
        }
    };
}

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
type Vector<S> = <S as Simd>::Vector;

#[cfg(target_arch = "x86_64")]
fused_integers!(
    AvxVnni,
    super::avx2::Avx2,
    is_x86_feature_detected!("avxvnni"),
    "avx2,fma,f16c,avxvnni",
    ymm_reg,
    "{{vex}} vpdpwssd {}, {}, {}"
);
#[cfg(target_arch = "x86_64")]
fused_integers!(
    Avx512Vnni,
    super::avx512::Avx512,
    is_x86_feature_detected!("avx512vnni"),
    "avx512f,avx512vl,avx512bw,avx512dq,avx512vnni",
    zmm_reg,
    "vpdpwssd {}, {}, {}"
);

// Four unsigned bytes of the first operand by four signed ones.
#[cfg(target_arch = "x86_64")]
fused_integers!(
    AvxVnniBytes,
    super::avx2::Avx2,
    is_x86_feature_detected!("avxvnni"),
    "avx2,fma,f16c,avxvnni",
    ymm_reg,
    "{{vex}} vpdpbusd {}, {}, {}"
);
#[cfg(target_arch = "x86_64")]
fused_integers!(
    Avx512Bytes,
    super::avx512::Avx512,
    is_x86_feature_detected!("avx512vnni"),
    "avx512f,avx512vl,avx512bw,avx512dq,avx512vnni",
    zmm_reg,
    "vpdpbusd {}, {}, {}"
);

// Four signed bytes of each.
#[cfg(target_arch = "aarch64")]
fused_integers!(
    NeonBytes,
    super::neon::Neon,
    std::arch::is_aarch64_feature_detected!("dotprod"),
    "neon,dotprod",
    vreg,
    "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b"
);

#[cfg(target_arch = "x86_64")]
impl QuadMultiplier<super::avx2::Avx2> for AvxVnniBytes {}
#[cfg(target_arch = "x86_64")]
impl QuadMultiplier<super::avx512::Avx512> for Avx512Bytes {}

#[cfg(target_arch = "aarch64")]
impl QuadMultiplier<super::neon::Neon> for NeonBytes {
    const IS_SIGNED: bool = true;

    #[inline(always)]
    fn mul_add_by_lane(self, a: Quads, lane: usize, b: Quads, sums: Quads) -> Quads {
        #[inline]
        #[target_feature(enable = "neon,dotprod")]
        fn by_lane<const LANE: usize>(a: Quads, b: Quads, mut sums: Quads) -> Quads {
            // SAFETY: the instruction touches only the registers that are named.
            unsafe {
                std::arch::asm!(
                    "sdot {0:v}.4s, {1:v}.16b, {2:v}.4b[{3}]", inout(vreg) sums, in(vreg) b, in(vreg) a, const LANE,
                    options(nomem, nostack, preserves_flags),
                );
            }
            sums
        }
        // SAFETY: the token proves that the CPU has the features.
        unsafe {
            match lane {
                0 => by_lane::<0>(a, b, sums),
                1 => by_lane::<1>(a, b, sums),
                2 => by_lane::<2>(a, b, sums),
                _ => by_lane::<3>(a, b, sums),
            }
        }
    }
}

#[cfg(target_arch = "aarch64")]
type Quads = Vector<super::neon::Neon>;

/// Keeps its sums in 16 bits. They hold eight steps with bytes up to 15 in the first operand.
#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy)]
pub struct SmallQuads<S>(pub S);

#[cfg(target_arch = "x86_64")]
macro_rules! small_quads {
    ($simd:ty, $multiply:ident, $to_integers:ident, $to_floats:ident) => {
        impl Multiplier<$simd> for SmallQuads<$simd> {
            #[inline(always)]
            fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
                self.0.enter(kernel)
            }

            #[inline(always)]
            fn simd(self) -> $simd {
                self.0
            }

            #[inline(always)]
            fn mul_add(self, a: Vector<$simd>, b: Vector<$simd>, sums: Vector<$simd>) -> Vector<$simd> {
                use std::arch::x86_64::{$multiply, $to_floats, $to_integers};
                // SAFETY: the token proves that the CPU has the instruction, which touches no memory.
                self.0.add_pairs(sums, unsafe { $to_floats($multiply($to_integers(a), $to_integers(b))) })
            }
        }

        impl QuadMultiplier<$simd> for SmallQuads<$simd> {
            #[inline(always)]
            fn total(self, sums: Vector<$simd>) -> Vector<$simd> {
                const TWO_ONES: i32 = 0x0001_0001;
                self.0.mul_add_pairs(sums, self.0.splat_integer(TWO_ONES), self.0.zero())
            }
        }
    };
}

#[cfg(target_arch = "x86_64")]
small_quads!(super::avx2::Avx2, _mm256_maddubs_epi16, _mm256_castps_si256, _mm256_castsi256_ps);
#[cfg(target_arch = "x86_64")]
small_quads!(super::avx512::Avx512, _mm512_maddubs_epi16, _mm512_castps_si512, _mm512_castsi512_ps);
