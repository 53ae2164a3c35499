//! Inner loops, each written once over [`Simd`](crate::simd::Simd).
//!
//! A kernel's public function takes an [`Isa`](crate::simd::Isa) and does enough work to hide the cost of
//! dispatching on it, so the layers above are not generic.
#![forbid(unsafe_code)]

/// A loop of up to 8 turns that is unrolled for certain. The compiler gives up on bodies that are long
/// before it has simplified them.
macro_rules! unrolled {
    ($index:ident in 0..$limit:ident, $body:block) => {
        unrolled!($index, $limit, $body, 0 1 2 3 4 5 6 7)
    };
    ($index:ident, $limit:ident, $body:block, $($value:literal)+) => {{
        $(if const { $value < $limit } {
            let $index: usize = $value;
            $body
        })+
    }};
}

/// The array of `$value` for each `$index` below `$count`. A chain of dependent operations that is written in these
/// steps runs for several vectors at once.
macro_rules! each {
    ($simd:ident, $index:ident < $count:ident => $value:expr) => {{
        let mut values = [$simd.zero(); $count];
        for $index in 0..$count {
            values[$index] = $simd.pin($value);
        }
        values
    }};
}

/// Evaluates `$body` with the constant `$vectors` as the width of the widest register tile that `$columns` have use for.
macro_rules! with_tile_vectors {
    ($S:ident, $columns:expr, $vectors:ident => $body:expr) => {{
        let wanted = $columns.div_ceil($S::LANES);
        if const { $S::TILE_VECTORS == 4 } && wanted >= 4 {
            const $vectors: usize = 4;
            $body
        } else if const { $S::TILE_VECTORS == 4 } && wanted == 3 {
            const $vectors: usize = 3;
            $body
        } else if wanted >= 2 {
            const $vectors: usize = 2;
            $body
        } else {
            const $vectors: usize = 1;
            $body
        }
    }};
}

/// Writes `$value` of each array of vectors `$x` in the line `$from` to the line `$to`.
macro_rules! map {
    ($isa:expr, $from:expr, $to:expr, |$simd:ident, $x:ident| $value:expr) => {
        dispatch!($isa, $simd => $crate::kernels::function::map_line(
            $simd, $from, $to, #[inline(always)] |$x| $value, #[inline(always)] |$x| $value,
        ))
    };
}

#[cfg(feature = "graph")]
pub mod between_bytes;
#[cfg(feature = "graph")]
pub mod bytes;
#[cfg(feature = "graph")]
pub mod coded;
pub mod depthwise;
#[cfg(feature = "graph")]
mod division;
pub mod dot;
#[cfg(feature = "graph")]
pub mod element;
pub mod elementwise;
pub mod epilogue;
mod exp;
#[cfg(feature = "graph")]
pub mod fold;
pub mod function;
pub mod gemm;
pub mod interleaved;
pub mod lanes;
pub mod listed;
pub mod loops;
pub mod matmul;
#[cfg(feature = "graph")]
pub mod moves;
#[cfg(feature = "graph")]
pub mod norm;
pub mod peaks;
pub mod pooling;
pub mod prelu;
#[cfg(feature = "graph")]
pub mod quantise;
pub mod rearrange;
pub mod reduce;
pub mod relu;
#[cfg(feature = "graph")]
pub mod sample;
pub mod softmax;
pub mod softmax_columns;
mod special;
pub mod stencil;
#[cfg(feature = "graph")]
pub mod table;
pub mod thin_groups;
pub mod transform;
#[cfg(feature = "graph")]
pub mod typed;
pub mod window;
pub mod window_axis;
