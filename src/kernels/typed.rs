//! Elementwise operations on lines of any type. They are plain loops over short arrays, which the compiler vectorises.

use super::between_bytes::BetweenBytes;
use super::division::divide_small;
use super::element::{ElementType, Number, with_number, with_size};
use super::elementwise::Operation;
use super::quantise::{ROUNDER, Sign, dequantise, quantise};
use crate::error::{Error, require};
use crate::simd::{Dst, GridShape, Isa, Src, dispatch};
use bytemuck::Pod;
use half::f16;
use half::slice::{HalfBitsSliceExt, HalfFloatSliceExt};

/// Elements that go together.
pub const GROUP: usize = 16;
/// The same where bytes should fill the vectors.
pub const LONG_GROUP: usize = 32;

/// What is computed from up to three lines.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Formula {
    /// On operands of this type, but for the condition of a `Where`.
    Apply(Operation, ElementType),
    /// A half only goes to or from `f32`, and nothing goes to `bool`.
    Cast {
        from: ElementType,
        to: ElementType,
    },
    /// Floats, their scales and their zero points give bytes of this type, which the zero points have too.
    Quantise(ElementType),
    /// The other way.
    Dequantise(ElementType),
    BetweenBytes(BetweenBytes),
}

impl Formula {
    pub fn arity(self) -> usize {
        match self {
            Self::Apply(operation, _) => operation.arity(),
            Self::Cast { .. } => 1,
            Self::Quantise(_) | Self::Dequantise(_) => 3,
            Self::BetweenBytes(_) => 2,
        }
    }

    pub fn operand_type(self, index: usize) -> ElementType {
        match self {
            Self::Apply(Operation::Where, _) if index == 0 => ElementType::Bool,
            Self::Apply(_, element) | Self::Cast { from: element, .. } => element,
            Self::Quantise(bytes) => [ElementType::F32, ElementType::F32, bytes][index],
            Self::Dequantise(bytes) => [bytes, ElementType::F32, bytes][index],
            Self::BetweenBytes(between) => between.operand_types()[index],
        }
    }

    pub fn result_type(self) -> ElementType {
        match self {
            Self::Apply(operation, _) if operation.compares() => ElementType::Bool,
            Self::Apply(_, element) | Self::Cast { to: element, .. } | Self::Quantise(element) => element,
            Self::Dequantise(_) => ElementType::F32,
            Self::BetweenBytes(between) => between.result.sign.element(),
        }
    }

    pub fn is_defined(self) -> bool {
        use Operation::*;
        let Self::Apply(operation, element) = self else { return true };
        let is_logic = operation.compares() || matches!(operation, Max | Min | Where);
        let is_arithmetic =
            matches!(operation, Abs | Add | Div | Modulo | Mul | Pow | Prelu | Remainder | Sub);
        match element {
            ElementType::F32 => true,
            ElementType::F16 => false,
            ElementType::Bool => is_logic,
            ElementType::F64 => is_logic || is_arithmetic || in_doubles(operation).is_some(),
            _ => is_logic || is_arithmetic,
        }
    }

    /// An operand whose elements have the result's size may be the result itself.
    pub fn apply(self, isa: Isa, [a, b, c]: [Src<u8>; 3], to: Dst<u8>) -> Result<(), Error> {
        match self {
            Self::Cast { from, to: element } => cast(isa, from, element, a, to),
            Self::Quantise(bytes) => quantise(isa, Sign::of(bytes), a, b, c, to),
            Self::BetweenBytes(between) => between.apply(isa, a, b, to),
            Self::Dequantise(bytes) => dequantise(isa, Sign::of(bytes), a, b.cast(), c, to.cast()),
            Self::Apply(Operation::Where, element) => {
                with_size!(element.size(), T => choose::<T>(a, b.cast(), c.cast(), to.cast()))
            }
            Self::Apply(operation, element) if operation.compares() => {
                with_number!(element, T => compare::<T>(isa, operation, a.cast(), b.cast(), to));
            }
            Self::Apply(operation, ElementType::F32) if operation != Operation::Modulo => {
                operation.apply_to_floats(isa, [a.cast(), b.cast()], to.cast());
            }
            Self::Apply(operation, element) => match in_doubles(operation) {
                Some(function) => map(a.cast(), to.cast(), function),
                None => {
                    with_number!(element, T => compute::<T>(isa, operation, element, a.cast(), b.cast(), to.cast())?)
                }
            },
        }
        Ok(())
    }

    /// For single elements, as their [words](ElementType::word_of).
    pub fn of_words(self, words: [i64; 3]) -> Option<i64> {
        let mut result = [0i64];
        let operands = words.each_ref().map(|word| Src::new(bytemuck::bytes_of(word)));
        let to = Dst::new(&mut result).cast().part(0, self.result_type().size());
        self.apply(Isa::BASELINE.1, operands, to).ok()?;
        Some(self.result_type().word_of(bytemuck::bytes_of(&result)))
    }
}

#[inline(always)]
pub fn map<A: Pod, R: Pod>(a: Src<A>, to: Dst<R>, value: impl Fn(A) -> R) {
    zip_three(
        a,
        a,
        a,
        to,
        #[inline(always)]
        |a, _, _| value(a),
    );
}

#[inline(always)]
pub fn zip<A: Pod, B: Pod, R: Pod>(a: Src<A>, b: Src<B>, to: Dst<R>, value: impl Fn(A, B) -> R) {
    zip_three(
        a,
        b,
        b,
        to,
        #[inline(always)]
        |a, b, _| value(a, b),
    );
}

#[inline(always)]
pub fn zip_three<A: Pod, B: Pod, C: Pod, R: Pod>(
    a: Src<A>,
    b: Src<B>,
    c: Src<C>,
    to: Dst<R>,
    value: impl Fn(A, B, C) -> R,
) {
    let groups = to.len() / LONG_GROUP;
    let shape = GridShape::new([(groups, LONG_GROUP)], LONG_GROUP);
    // Walks hide their addresses. With AVX-512 the compiler would otherwise vectorise across the groups, by gathers.
    let mut a_groups = a.walk(0, &shape);
    let mut b_groups = b.walk(0, &shape);
    let mut c_groups = c.walk(0, &shape);
    let mut targets = to.walk(0, &shape);
    for _ in 0..groups {
        let firsts = a_groups.step().array::<LONG_GROUP>(0);
        let seconds = b_groups.step().array::<LONG_GROUP>(0);
        let thirds = c_groups.step().array::<LONG_GROUP>(0);
        let mut results = [R::zeroed(); LONG_GROUP];
        for index in 0..LONG_GROUP {
            results[index] = value(firsts[index], seconds[index], thirds[index]);
        }
        targets.step().set_array(0, results);
    }
    for index in groups * LONG_GROUP..to.len() {
        to.set(index, value(a.get(index), b.get(index), c.get(index)));
    }
}

fn choose<
    T: Pod + std::ops::BitAnd<Output = T> + std::ops::BitXor<Output = T> + std::ops::Not<Output = T>,
>(
    conditions: Src<u8>,
    if_true: Src<T>,
    if_false: Src<T>,
    to: Dst<T>,
) {
    // Masks, because the conditions may follow no pattern.
    let pick =
        |condition: u8, a: T, b: T| b ^ ((a ^ b) & if condition != 0 { !T::zeroed() } else { T::zeroed() });
    let whole = to.len() - to.len() % GROUP;
    for first in (0..whole).step_by(GROUP) {
        let conditions = conditions.array::<GROUP>(first);
        let [a, b] = [if_true, if_false].map(|line| line.array::<GROUP>(first));
        to.set_array::<GROUP>(
            first,
            std::array::from_fn(|index| pick(conditions[index], a[index], b[index])),
        );
    }
    for index in whole..to.len() {
        to.set(index, pick(conditions.get(index), if_true.get(index), if_false.get(index)));
    }
}

fn compare<T: Number>(isa: Isa, operation: Operation, a: Src<T>, b: Src<T>, to: Dst<u8>) {
    dispatch!(isa, simd => match operation {
        Operation::Equal => zip(a, b, to, |a, b| u8::from(a == b)),
        Operation::Greater => zip(a, b, to, |a, b| u8::from(a > b)),
        _ => zip(a, b, to, |a, b| u8::from(a >= b)),
    });
}

fn compute<T: Number>(
    isa: Isa,
    operation: Operation,
    element: ElementType,
    a: Src<T>,
    b: Src<T>,
    to: Dst<T>,
) -> Result<(), Error> {
    let divides = matches!(operation, Operation::Div | Operation::Modulo | Operation::Remainder);
    if divides && element.is_integer() {
        let has_zero = (0..to.len()).fold(false, |found, index| found | (b.get(index) == T::ZERO));
        require(!has_zero, Error::Argument("an integer is divided by zero"))?;
        let is_done = match element {
            ElementType::I64 => divide_small::<i64>(isa, operation, a.cast(), b.cast(), to.cast()),
            ElementType::I32 => divide_small::<i32>(isa, operation, a.cast(), b.cast(), to.cast()),
            _ => false,
        };
        if is_done {
            return Ok(());
        }
    }
    match operation {
        Operation::Abs => map(a, to, |a| if a < T::ZERO { T::ZERO.sub(a) } else { a }),
        Operation::Add => zip(a, b, to, T::add),
        Operation::Sub => zip(a, b, to, T::sub),
        Operation::Mul => dispatch!(isa, simd => zip(a, b, to, T::mul)),
        Operation::Max => dispatch!(isa, simd => zip(a, b, to, T::larger)),
        Operation::Min => dispatch!(isa, simd => zip(a, b, to, T::smaller)),
        Operation::Div => one_by_one(a, b, to, T::div),
        Operation::Remainder => one_by_one(a, b, to, T::rem),
        Operation::Modulo => one_by_one(a, b, to, modulo),
        Operation::Pow => one_by_one(a, b, to, T::pow),
        Operation::Prelu => one_by_one(a, b, to, |a, b| if a < T::ZERO { a.mul(b) } else { a }),
        _ => unreachable!("the graph takes only formulas that are defined"),
    }
    Ok(())
}

/// For what has no vector instruction, or is rare.
#[inline(always)]
fn one_by_one<T: Number>(a: Src<T>, b: Src<T>, to: Dst<T>, value: impl Fn(T, T) -> T) {
    (0..to.len()).for_each(|index| to.set(index, value(a.get(index), b.get(index))));
}

#[inline(always)]
fn modulo<T: Number>(dividend: T, divisor: T) -> T {
    let rest = dividend.rem(divisor);
    let has_other_sign = (rest != T::ZERO) & ((rest < T::ZERO) != (divisor < T::ZERO));
    std::hint::select_unpredictable(has_other_sign, rest.add(divisor), rest)
}

/// The functions that exporters apply to shapes and to tables of positions.
fn in_doubles(operation: Operation) -> Option<fn(f64) -> f64> {
    Some(match operation {
        Operation::Cos => f64::cos,
        Operation::Exp => f64::exp,
        Operation::Floor => f64::floor,
        Operation::Log => f64::ln,
        Operation::Round => f64::round_ties_even,
        Operation::Sin => f64::sin,
        Operation::Sqrt => f64::sqrt,
        _ => return None,
    })
}

fn cast(isa: Isa, from: ElementType, element: ElementType, line: Src<u8>, to: Dst<u8>) {
    match (from, element) {
        (ElementType::F16, _) => by_slices(line.cast::<u16>(), to.cast(), |halves, floats| {
            halves.reinterpret_cast::<f16>().convert_to_f32_slice(floats)
        }),
        (_, ElementType::F16) => by_slices(line.cast(), to.cast::<u16>(), |floats, halves| {
            halves.reinterpret_cast_mut::<f16>().convert_from_f32_slice(floats)
        }),
        (ElementType::Bool, ElementType::F32) => {
            dispatch!(isa, simd => map(line, to.cast(), |truth| f32::from(truth.min(1))))
        }
        (_, ElementType::F32) => {
            with_number!(from, From => dispatch!(isa, simd => map(line.cast(), to.cast::<f32>(), From::convert)))
        }
        (ElementType::F32, ElementType::I8 | ElementType::U8) => {
            dispatch!(isa, simd => map(line.cast(), to, low_byte))
        }
        (ElementType::Bool, _) => {
            with_number!(element, To => map(line, to.cast::<To>(), |truth| u8::from(truth != 0).convert()))
        }
        _ => {
            with_number!(from, From => with_number!(element, To => convert::<From, To>(line.cast(), to.cast())))
        }
    }
}

/// Of its whole part. NaN gives zero.
#[inline(always)]
fn low_byte(value: f32) -> u8 {
    let moved = if value.abs() < ROUNDER / 4.0 { value.trunc() + ROUNDER } else { ROUNDER };
    moved.to_bits() as u8
}

fn convert<From: Number, To: Number>(line: Src<From>, to: Dst<To>) {
    map(line, to, From::convert);
}

/// For a conversion that takes slices.
fn by_slices<A: Pod, R: Pod>(line: Src<A>, to: Dst<R>, convert: impl Fn(&[A], &mut [R])) {
    const PIECE: usize = 256;
    let mut sources = [A::zeroed(); PIECE];
    let mut results = [R::zeroed(); PIECE];
    for first in (0..to.len()).step_by(PIECE) {
        let len = PIECE.min(to.len() - first);
        Dst::new(&mut sources).copy_from(line.part(first, len));
        convert(&sources[..len], &mut results[..len]);
        to.skip(first).copy_from(Src::new(&results[..len]));
    }
}
