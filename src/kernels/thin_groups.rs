//! Groups that are no wider than a vector, with a pixel's channels in the lanes.
//!
//! Each lane needs the inputs of its own group. Bringing one there costs as much as a multiply-add, so it serves three
//! neighbouring outputs. The padded rows are one long line, whose outputs at the seams are dropped afterwards.

use super::epilogue::InRegisters;
use crate::simd::{Dst, Isa, PANEL, Simd, Src, dispatch};

/// Along a row.
pub const TAPS: usize = 3;
/// The outputs that stay in registers.
pub const RUN: usize = 12;

/// Every pixel and every weight is a panel of channels.
pub struct Line<'a> {
    /// The channels of a group: 4, 8 or 16.
    pub members: usize,
    pub runs: usize,
    pub input: Src<'a>,
    pub kernel_rows: usize,
    /// The pixels from one row of taps to the next.
    pub row_step: usize,
    /// `[row][member][tap]`.
    pub weights: Src<'a>,
    pub sums: Dst<'a>,
}

pub fn convolve_line(isa: Isa, line: &Line, epilogue: &InRegisters) {
    dispatch!(isa, simd => by_members(simd, line, epilogue));
}

#[inline(always)]
fn by_members<S: Simd>(simd: S, line: &Line, epilogue: &InRegisters) {
    if const { S::LANES > 4 } && line.members == 4 {
        simd.enter(
            #[inline(always)]
            || all_runs::<S, 4>(simd, line, epilogue),
        );
    } else if const { S::LANES > 8 } && line.members == 8 {
        simd.enter(
            #[inline(always)]
            || all_runs::<S, 8>(simd, line, epilogue),
        );
    } else {
        assert!(line.members == S::LANES);
        simd.enter(
            #[inline(always)]
            || all_runs::<S, WHOLE_VECTOR>(simd, line, epilogue),
        );
    }
}

/// In the place of a number of members.
const WHOLE_VECTOR: usize = 0;

#[inline(always)]
fn all_runs<S: Simd, const MEMBERS: usize>(simd: S, line: &Line, epilogue: &InRegisters) {
    let members = if MEMBERS == WHOLE_VECTOR { S::LANES } else { MEMBERS };
    let vectors = (PANEL / S::LANES, S::LANES);
    let runs = (line.runs, RUN * PANEL);
    let reach = |pixels: usize| (pixels - 1) * PANEL + S::LANES;
    let input =
        line.input.rows([runs, vectors, (line.kernel_rows, line.row_step * PANEL)], reach(RUN + TAPS - 1));
    let weight_axes = [vectors, (line.kernel_rows, members * TAPS * PANEL), (members, TAPS * PANEL)];
    let weights = line.weights.rows(weight_axes, reach(TAPS));
    let results = line.sums.rows([runs, vectors, (RUN, PANEL)], S::LANES);
    for run in 0..line.runs {
        for vector in 0..vectors.0 {
            let mut sums = [simd.zero(); RUN];
            for row in 0..line.kernel_rows {
                let pixels = input.at([run, vector, row]);
                if MEMBERS == WHOLE_VECTOR {
                    for member in 0..members {
                        add_member::<S, MEMBERS>(
                            simd,
                            pixels,
                            member,
                            weights.at([vector, row, member]),
                            &mut sums,
                        );
                    }
                } else {
                    unrolled!(member in 0..MEMBERS, {
                        add_member::<S, MEMBERS>(simd, pixels, member, weights.at([vector, row, member]), &mut sums)
                    });
                }
            }
            if let Some(bias) = epilogue.bias {
                let bias = bias.load_or(simd, (vector * S::LANES) as isize, simd.zero());
                sums = each!(simd, pixel < RUN => simd.add(sums[pixel], bias));
            }
            epilogue.function.apply_if_cheap(simd, &mut sums);
            for pixel in 0..RUN {
                results.at([run, vector, pixel]).store(simd, 0, sums[pixel]);
            }
        }
    }
}

#[inline(always)]
fn add_member<S: Simd, const MEMBERS: usize>(
    simd: S,
    pixels: Src,
    member: usize,
    weights: Src,
    sums: &mut [S::Vector; RUN],
) {
    let pixels = pixels.hidden();
    let taps = each!(simd, tap < TAPS => weights.load(simd, tap * PANEL));
    const { assert!(RUN + TAPS - 1 == 14) };
    macro_rules! each_pixel {
        ($($pixel:literal)+) => {$({
            let factors = of_member::<S, MEMBERS>(simd, pixels.part($pixel * PANEL, S::LANES), member);
            for tap in 0..TAPS {
                if let Some(sum) = sums.get_mut(usize::wrapping_sub($pixel, tap)) {
                    *sum = simd.pin(simd.mul_add(factors, taps[tap], *sum));
                }
            }
        })+};
    }
    each_pixel!(0 1 2 3 4 5 6 7 8 9 10 11 12 13);
}

/// For each lane, this member of its group. With several groups the compiler knows it, and makes one shuffle.
#[inline(always)]
fn of_member<S: Simd, const MEMBERS: usize>(simd: S, channels: Src, member: usize) -> S::Vector {
    if MEMBERS == WHOLE_VECTOR {
        return simd.pin(simd.splat(channels.get(member)));
    }
    let lanes = simd.to_array(simd.pin(channels.load(simd, 0)));
    let mut picked = [0.0; PANEL];
    for lane in 0..S::LANES {
        picked[lane] = lanes[lane - lane % MEMBERS + member];
    }
    simd.pin(simd.vector_of(&picked))
}
