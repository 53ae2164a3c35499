//! The sides of shapes, and other numbers that follow from them, as expressions.
//!
//! A run starts with some *numbers*: the free sides of its inputs, and later what it has read from its data. A graph is
//! built while the numbers of one run are at hand, but it does not depend on them. Where its structure must, the builder
//! asks a question, and the answer is kept as a *guard*. The graph then serves every run that gives the same answers.
//!
//! A *survey* has no numbers. It only finds what holds for all of them, so its questions may go unanswered.

mod polynomial;

use super::{Origin, Result, refusal};
use crate::kernels::element::ElementType::I64;
use crate::layers::elementwise::{Formula, Operation};
use polynomial::{Atom, Polynomial};
use std::collections::HashMap;

/// A side, or the [word](super::ElementType::word_of) of an element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    Fixed(i64),
    /// The number of an expression.
    Free(usize),
}

pub type Shape = Vec<Side>;

impl Side {
    pub const ZERO: Self = Self::Fixed(0);
    pub const ONE: Self = Self::Fixed(1);

    pub fn fixed(self) -> Option<i64> {
        if let Self::Fixed(number) = self { Some(number) } else { None }
    }

    pub fn as_size(self) -> Option<usize> {
        usize::try_from(self.fixed()?).ok()
    }

    pub fn of_sizes(sizes: &[usize]) -> Shape {
        sizes.iter().map(|&size| size.into()).collect()
    }

    pub fn origin_of<'a>(sides: impl IntoIterator<Item = &'a Side>) -> Origin {
        if sides.into_iter().all(|side| side.fixed().is_some()) {
            Origin::Constants
        } else {
            Origin::FreeSides
        }
    }

    /// `sizes` has the value of each expression.
    pub fn among(self, sizes: &[i64]) -> i64 {
        match self {
            Self::Fixed(number) => number,
            Self::Free(expression) => sizes[expression],
        }
    }
}

impl From<usize> for Side {
    fn from(size: usize) -> Self {
        Self::Fixed(i64::try_from(size).unwrap_or(i64::MAX))
    }
}

#[derive(Clone, Debug, PartialEq, Hash)]
enum Expression {
    /// One of the run's numbers. A side is never negative.
    Number {
        index: usize,
        is_side: bool,
    },
    Sum(Polynomial),
    /// It is rounded down, and is zero if the divisor is.
    Quotient(Side, Side),
    Formula(Formula, [Side; 3]),
    /// What a survey cannot tell.
    Unknown(usize),
}

// The parameters of a formula are never NaN.
impl Eq for Expression {}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Question {
    AreEqual(Side, Side),
    AreInOrder(Side, Side),
}

impl Question {
    fn answer(self, sizes: &[i64]) -> bool {
        match self {
            Self::AreEqual(a, b) => a.among(sizes) == b.among(sizes),
            Self::AreInOrder(a, b) => a.among(sizes) <= b.among(sizes),
        }
    }
}

/// The expressions of one graph, each after its operands, and its guards.
#[derive(Clone, Default)]
pub struct Sides {
    expressions: Vec<Expression>,
    by_expression: HashMap<Expression, usize>,
    /// What an expression has been found equal to: a fixed side, or an earlier expression.
    equals: HashMap<usize, Side>,
    guards: HashMap<Question, bool>,
    /// How many of the run's numbers have been taken.
    taken: usize,
    /// The run's numbers, unless this is a survey.
    numbers: Option<Vec<i64>>,
    /// The value of each expression for those.
    sizes: Vec<i64>,
    /// The work that a survey has spent on computing settings.
    pub(super) spent: usize,
    /// A survey has met something that it cannot go on without.
    pub is_stuck: bool,
}

impl Sides {
    pub fn is_survey(&self) -> bool {
        self.numbers.is_none()
    }

    pub fn are_all_fixed(&self) -> bool {
        self.expressions.is_empty()
    }

    /// Goes on with the numbers of another run, for which the guards so far are known to hold.
    pub fn resume(&mut self, numbers: &[i64]) {
        self.guards.clear();
        self.sizes = self.evaluate(numbers).expect("there is no guard");
        self.numbers = Some(numbers.to_vec());
    }

    /// The value of each expression, if the guards hold for these numbers.
    pub fn evaluate(&self, numbers: &[i64]) -> Option<Vec<i64>> {
        let mut sizes = Vec::with_capacity(self.expressions.len());
        for expression in &self.expressions {
            sizes.push(expression.value(numbers, &sizes));
        }
        self.guards.iter().all(|(question, &answer)| question.answer(&sizes) == answer).then_some(sizes)
    }

    /// The run's next number.
    pub fn next_number(&mut self, is_side: bool) -> Side {
        self.taken += 1;
        self.side_of(Expression::Number { index: self.taken - 1, is_side })
    }

    pub fn unknown(&mut self) -> Side {
        self.side_of(Expression::Unknown(self.expressions.len()))
    }

    fn side_of(&mut self, expression: Expression) -> Side {
        if let Some(&known) = self.by_expression.get(&expression) {
            return self.resolve(Side::Free(known));
        }
        self.sizes.push(expression.value(self.numbers.as_deref().unwrap_or_default(), &self.sizes));
        self.by_expression.insert(expression.clone(), self.expressions.len());
        self.expressions.push(expression);
        Side::Free(self.expressions.len() - 1)
    }

    /// The one that stands for all that have been found equal to it.
    pub fn resolve(&self, mut side: Side) -> Side {
        while let Side::Free(expression) = side
            && let Some(&equal) = self.equals.get(&expression)
        {
            side = equal;
        }
        side
    }

    /// For a message.
    pub fn show(&self, sides: &[Side]) -> String {
        let show = |side: &Side| match side {
            Side::Free(_) if self.is_survey() => "?".into(),
            _ => side.among(&self.sizes).to_string(),
        };
        format!("[{}]", sides.iter().map(show).collect::<Vec<_>>().join(", "))
    }

    fn polynomial(&self, side: Side) -> Polynomial {
        match self.resolve(side) {
            Side::Fixed(number) => Polynomial::constant(number),
            Side::Free(expression) => match &self.expressions[expression] {
                Expression::Sum(sum) => sum.clone(),
                _ => Polynomial::atom(expression),
            },
        }
    }

    fn side_of_sum(&mut self, sum: Polynomial) -> Side {
        match (sum.as_constant(), sum.as_atom()) {
            (Some(number), _) => Side::Fixed(number),
            (_, Some(atom)) => self.resolve(Side::Free(atom)),
            _ => self.side_of(Expression::Sum(sum)),
        }
    }

    /// A polynomial that has grown too large becomes a formula.
    fn combine(&mut self, operation: Operation, a: Side, b: Side) -> Side {
        let [first, second] = [a, b].map(|side| self.polynomial(side));
        let result = match operation {
            Operation::Add => first.plus(&second),
            Operation::Sub => first.plus(&second.times(&Polynomial::constant(-1))),
            _ => first.times(&second),
        };
        if result.is_small() {
            self.side_of_sum(result)
        } else {
            self.formula(Formula::Apply(operation, I64), [a, b, b])
        }
    }

    /// Sums and products wrap, as integers do.
    pub fn add(&mut self, a: Side, b: Side) -> Side {
        self.combine(Operation::Add, a, b)
    }

    pub fn sub(&mut self, a: Side, b: Side) -> Side {
        self.combine(Operation::Sub, a, b)
    }

    pub fn mul(&mut self, a: Side, b: Side) -> Side {
        self.combine(Operation::Mul, a, b)
    }

    pub fn product(&mut self, sides: &[Side]) -> Side {
        sides.iter().fold(Side::ONE, |product, &side| self.mul(product, side))
    }

    /// Rounds down. The divisor is positive, or else a factor of the dividend.
    pub fn div(&mut self, dividend: Side, divisor: Side) -> Side {
        let (whole, rest) = self.polynomial(dividend).divided_by(&self.polynomial(divisor));
        let whole = self.side_of_sum(whole);
        let fraction = match (self.side_of_sum(rest), self.resolve(divisor)) {
            (Side::ZERO, _) => Side::ZERO,
            (Side::Fixed(rest), Side::Fixed(divisor)) => {
                Side::Fixed(rest.checked_div_euclid(divisor).unwrap_or(0))
            }
            (rest, divisor) => self.side_of(Expression::Quotient(rest, divisor)),
        };
        self.add(whole, fraction)
    }

    /// Rounds up. The divisor is positive.
    pub fn div_ceil(&mut self, dividend: Side, divisor: Side) -> Side {
        let less = self.sub(dividend, Side::ONE);
        let quotient = self.div(less, divisor);
        self.add(quotient, Side::ONE)
    }

    /// Any elementwise formula, on words. Where it fails, it gives zero.
    pub fn formula(&mut self, formula: Formula, operands: [Side; 3]) -> Side {
        let operands = operands.map(|operand| self.resolve(operand));
        match operands.map(Side::fixed) {
            [Some(a), Some(b), Some(c)] => Side::Fixed(formula.of_words([a, b, c]).unwrap_or(0)),
            _ => self.side_of(Expression::Formula(formula, operands)),
        }
    }

    fn is_never_negative(&self, sum: &Polynomial) -> bool {
        let is_side = |atom: Atom| matches!(self.expressions[atom], Expression::Number { is_side: true, .. });
        sum.has_only_modest_positive_terms() && sum.atoms().all(is_side)
    }

    /// Whether it is plain that `a + by ≤ b` for all numbers.
    fn is_always_below(&self, a: Side, b: Side, by: i64) -> bool {
        let lowered = self.polynomial(a).plus(&Polynomial::constant(by)).times(&Polynomial::constant(-1));
        match (a, b) {
            (Side::Fixed(a), Side::Fixed(b)) => i128::from(a) + i128::from(by) <= i128::from(b),
            _ => self.is_never_negative(&self.polynomial(b).plus(&lowered)),
        }
    }

    /// It asks nothing.
    pub fn plainly_differ(&self, a: Side, b: Side) -> bool {
        self.is_always_below(a, b, 1) || self.is_always_below(b, a, 1)
    }

    fn ask(&mut self, question: Question) -> Option<bool> {
        self.numbers.as_ref()?;
        let answer = question.answer(&self.sizes);
        self.guards.insert(question, answer);
        Some(answer)
    }

    /// Whether `a ≤ b`. Only a survey may get no answer.
    pub fn is_at_most(&mut self, a: Side, b: Side) -> Option<bool> {
        let [a, b] = [a, b].map(|side| self.resolve(side));
        if self.is_always_below(a, b, 0) {
            Some(true)
        } else if self.is_always_below(b, a, 1) {
            Some(false)
        } else {
            self.ask(Question::AreInOrder(a, b))
        }
    }

    /// If they are equal, one stands for both from now on. Only a survey may get no answer.
    pub fn are_equal(&mut self, a: Side, b: Side) -> Option<bool> {
        let [a, b] = [a, b].map(|side| self.resolve(side));
        if a == b {
            return Some(true);
        }
        if self.plainly_differ(a, b) {
            return Some(false);
        }
        let are_equal = self.ask(Question::AreEqual(a, b))?;
        let number = |side: Side| if let Side::Free(expression) = side { Some(expression) } else { None };
        let [earlier, later] = if number(a) < number(b) { [a, b] } else { [b, a] };
        self.equals.extend(number(later).filter(|_| are_equal).map(|later| (later, earlier)));
        Some(are_equal)
    }

    /// For a requirement, which a survey takes on trust.
    pub fn may_be_equal(&mut self, a: Side, b: Side) -> bool {
        self.are_equal(a, b).unwrap_or(true)
    }

    /// The same.
    pub fn may_be_at_most(&mut self, a: Side, b: Side) -> bool {
        self.is_at_most(a, b).unwrap_or(true)
    }

    /// The same for two shapes.
    pub fn may_match(&mut self, a: &[Side], b: &[Side]) -> bool {
        a.len() == b.len() && a.iter().zip(b).all(|(&a, &b)| self.may_be_equal(a, b))
    }

    /// For a rare case, which a survey leaves out.
    pub fn is_zero(&mut self, side: Side) -> bool {
        self.are_equal(side, Side::ZERO).unwrap_or(false)
    }

    /// One of two sides, by the answer to a question.
    pub fn choose(&mut self, answer: Option<bool>, if_true: Side, if_false: Side) -> Side {
        match answer {
            Some(false) => if_false,
            None if if_true != if_false => self.unknown(),
            _ => if_true,
        }
    }

    pub fn min(&mut self, a: Side, b: Side) -> Side {
        let answer = self.is_at_most(a, b);
        self.choose(answer, a, b)
    }

    pub fn max(&mut self, a: Side, b: Side) -> Side {
        let answer = self.is_at_most(b, a);
        self.choose(answer, a, b)
    }

    /// Its value in this run. The graph then serves only runs with the same, so this is for axes and other settings.
    pub fn pin(&mut self, side: Side) -> Result<i64> {
        let number = side.among(&self.sizes);
        if self.are_equal(side, Side::Fixed(number)) == Some(true) {
            return Ok(number);
        }
        self.is_stuck = true;
        Err(refusal!(Unsupported, "a setting depends on the inputs"))
    }

    /// Pins all the run's numbers, and gives the value of each expression.
    pub(super) fn pin_all(&mut self) -> Result<Vec<i64>> {
        for expression in 0..self.expressions.len() {
            if let Expression::Number { .. } = self.expressions[expression] {
                self.pin(Side::Free(expression))?;
            }
        }
        Ok(self.sizes.clone())
    }
}

impl Expression {
    /// It never fails. What would, has a guard.
    fn value(&self, numbers: &[i64], sizes: &[i64]) -> i64 {
        match self {
            Self::Number { index, .. } => numbers.get(*index).copied(),
            Self::Sum(sum) => Some(sum.value(sizes)),
            Self::Quotient(dividend, divisor) => {
                dividend.among(sizes).checked_div_euclid(divisor.among(sizes))
            }
            Self::Formula(formula, operands) => {
                formula.of_words(operands.map(|operand| operand.among(sizes)))
            }
            Self::Unknown(_) => None,
        }
        .unwrap_or(0)
    }
}
