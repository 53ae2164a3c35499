//! The ways to multiply the 32-bit words that the matrix product's depth is made of.

use super::Simd;

/// The multiply-add of one kind of word. As with [`Simd`], holding a value proves that the CPU has it.
pub trait Multiplier<S: Simd>: Copy {
    /// As [`Simd::enter`].
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R;

    fn simd(self) -> S;

    fn mul_add(self, a: S::Vector, b: S::Vector, sums: S::Vector) -> S::Vector;
}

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
