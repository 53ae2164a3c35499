//! Divides integers as doubles, for which CPUs have vector instructions.

use super::element::Number;
use super::elementwise::Operation;
use super::typed::zip;
use crate::simd::{Dst, Isa, Src, dispatch};

/// Below it no quotient rounds to the next integer.
const LIMIT: i64 = 1 << 50;
/// Its last bit is worth 1, so adding an integer to it or to its bits is the same.
const SHIFTER: f64 = (3u64 << 51) as f64;

#[inline(always)]
fn to_double<T: Number>(value: T) -> f64 {
    f64::from_bits(SHIFTER.to_bits().wrapping_add_signed(value.convert())) - SHIFTER
}

#[inline(always)]
fn to_integer<T: Number>(value: f64) -> T {
    T::of_integer((value + SHIFTER).to_bits().wrapping_sub(SHIFTER.to_bits()) as i64)
}

/// A quotient, a remainder or a modulus, unless some operand is too large. No divisor is zero. Gives whether it is done.
pub fn divide_small<T: Number>(isa: Isa, operation: Operation, a: Src<T>, b: Src<T>, to: Dst<T>) -> bool {
    dispatch!(isa, simd => {
        let [dividends, divisors] = [a, b].map(|line| line.part(0, to.len()));
        let moved = |value: T| value.convert::<i64>().wrapping_add(LIMIT) as u64;
        let all_bits = (0..to.len()).fold(0, |bits, at| bits | moved(dividends.get(at)) | moved(divisors.get(at)));
        let are_small = all_bits < 2 * LIMIT as u64;
        if are_small {
            zip(a, b, to, #[inline(always)] |dividend, divisor| {
                let [dividend, divisor] = [to_double(dividend), to_double(divisor)];
                let ratio = dividend / divisor;
                let quotient = if operation == Operation::Modulo { ratio.floor() } else { ratio.trunc() };
                to_integer(if operation == Operation::Div { quotient } else { dividend - quotient * divisor })
            });
        }
        are_small
    })
}
