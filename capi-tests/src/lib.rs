//! Turns any bytes into one call of the C interface, with arguments that may be invalid in any way.
//!
//! The call must either match a plain f64 reference, or return the contract's status with its outputs
//! untouched. The property test and the fuzzer both run [`check_call`].

mod abi;
mod conv;
mod convolution;
#[path = "../../src/tests/definition.rs"]
mod definition;
mod layers;
mod prelu;

use std::ffi::c_int;

/// Makes the call that `bytes` describe, and panics if it breaks the contract. Returns its status.
pub fn check_call(bytes: &[u8]) -> c_int {
    assert_eq!(abi::nnp_initialize(), 0);
    let dice = &mut Dice(bytes);
    let case = match dice.below(12) {
        0..=3 => convolution::case(dice),
        4 => layers::fully_connected(dice),
        5 => layers::pooling(dice),
        6 => layers::activation(dice),
        7 => prelu::case(dice),
        8 => conv::function_case(dice),
        _ => conv::case(dice),
    };
    case.check(dice)
}

const TOO_LARGE: c_int = 20;
const INVALID_ARGUMENT: c_int = 18;
const MISALIGNED: c_int = 54;

/// Decisions drawn from the bytes. Once those run out, each decision is the plainest.
struct Dice<'a>(&'a [u8]);

impl Dice<'_> {
    fn below(&mut self, limit: usize) -> usize {
        self.0.split_off_first().map_or(0, |&byte| usize::from(byte) % limit)
    }

    fn rarely(&mut self) -> bool {
        self.below(32) == 31
    }

    /// Mostly `least..=most`, and sometimes an extreme.
    fn size(&mut self, least: usize, most: usize) -> usize {
        const EXTREMES: [usize; 8] =
            [0, 0, 1, usize::MAX, usize::MAX / 2, usize::MAX / 8 + 1, 1 << 40, 1 << 31];
        /// Where products of a few sizes begin to overflow.
        const VAST_BITS: std::ops::Range<usize> = 46..62;
        if !self.rarely() {
            return least + self.below(most - least + 1);
        }
        match EXTREMES.get(self.below(2 * EXTREMES.len())) {
            Some(&extreme) => extreme,
            None => (1 << (VAST_BITS.start + self.below(VAST_BITS.len()))) - self.below(8),
        }
    }

    fn sizes(&mut self, most: usize) -> nnpack::Size {
        nnpack::Size { width: self.size(1, most), height: self.size(1, most) }
    }

    fn padding(&mut self, most: usize) -> nnpack::Padding {
        let [top, right, bottom, left] = [(); 4].map(|()| self.size(0, most));
        nnpack::Padding { top, right, bottom, left }
    }

    /// Mostly one of `count` enumerators from `first` on.
    fn enumerator(&mut self, first: c_int, count: usize) -> c_int {
        let unknown = [-1, first + count as c_int, c_int::MAX, c_int::MIN];
        if self.rarely() { unknown[self.below(4)] } else { first + self.below(count) as c_int }
    }
}

/// The status of the first check that fails.
fn first_fault(checks: &[(bool, c_int)]) -> Option<c_int> {
    checks.iter().find(|(fails, _)| *fails).map(|&(_, status)| status)
}

fn product(sides: &[usize]) -> usize {
    sides.iter().fold(1, |product, &side| side.saturating_mul(product))
}

/// `⌊a / b⌋ + 1`, saturated.
fn steps(room: u128, stride: usize) -> usize {
    (room / stride.max(1) as u128 + 1).try_into().unwrap_or(usize::MAX)
}

type Call = Box<dyn Fn([*const f32; 3], *mut f32) -> c_int>;
type Reference = Box<dyn Fn(&[Vec<f32>; 3]) -> Vec<f64>>;

/// One call with all its arguments but the tensors.
struct Case {
    description: String,
    /// The status that the arguments deserve, whatever the tensors are.
    fault: Option<c_int>,
    /// A padded side is so long that the library may call the layer too large, though its tensors are not.
    has_vast_side: bool,
    /// Floats in up to three operands. The first two are required unless they are empty.
    operands: [usize; 3],
    result: usize,
    /// The largest error, relative to the largest result.
    limit: f64,
    /// What a result usually measures. It stands in for the largest when a few sums all happen to cancel.
    typical: f64,
    call: Call,
    reference: Reference,
}

impl Case {
    fn check(&self, dice: &mut Dice) -> c_int {
        let longest = self.operands.into_iter().fold(self.result, usize::max);
        let fault = self.fault.or((longest > isize::MAX as usize / 4).then_some(TOO_LARGE));
        // A tensor that could be addressed, but not afforded, is passed as NULL.
        let is_affordable = fault.is_none() && longest <= 200_000;
        let values = |seed: u32, len: usize| -> Vec<f32> {
            let hash = |index: u32| {
                (index ^ index >> 7).wrapping_mul(0x9E37_79B9).rotate_left(13).wrapping_mul(seed)
            };
            (1..=if is_affordable { len as u32 } else { 0 })
                .map(|index| hash(index) as i32 as f32 / i32::MAX as f32)
                .collect()
        };
        let operands = [
            values(0x85EB_CA6B, self.operands[0]),
            values(0xC2B2_AE35, self.operands[1]),
            values(0x27D4_EB2F, self.operands[2]),
        ];
        let mut result = vec![f32::NAN; if is_affordable { self.result + 1 } else { 1 }];
        let (mut inputs, mut output) =
            (operands.each_ref().map(|operand| operand.as_ptr()), result.as_mut_ptr());
        let pointer_fault = match dice.below(32) {
            _ if self.result == 0 => None,
            _ if !is_affordable => {
                (inputs, output) = ([std::ptr::null(); 3], std::ptr::null_mut());
                Some(INVALID_ARGUMENT)
            }
            29 => {
                inputs[usize::from(self.operands[1] > 0) * dice.below(2)] = std::ptr::null();
                Some(INVALID_ARGUMENT)
            }
            30 if self.result > 1 => {
                inputs[0] = output.wrapping_add(1);
                Some(INVALID_ARGUMENT)
            }
            31 => {
                output = output.wrapping_byte_add(2);
                Some(MISALIGNED)
            }
            _ => None,
        };
        let (status, expected) = ((self.call)(inputs, output), fault.or(pointer_fault).unwrap_or(0));
        let is_excused = self.fault.is_none() && self.has_vast_side && status == TOO_LARGE;
        assert!(status == expected || is_excused, "status {status} for {expected}: {}", self.description);
        let exact = if status == 0 && self.result > 0 { (self.reference)(&operands) } else { Vec::new() };
        let scale = exact
            .iter()
            .filter(|value| value.is_finite())
            .fold(self.typical.max(1.0), |scale, value| value.abs().max(scale));
        for (&got, &exact) in result.iter().zip(&exact) {
            assert!(
                f64::from(got) == exact || (f64::from(got) - exact).abs() <= self.limit * scale,
                "{got} for {exact}: {}",
                self.description
            );
        }
        assert!(
            result[exact.len()..].iter().all(|value| value.is_nan()),
            "stray write: {}",
            self.description
        );
        status
    }
}
