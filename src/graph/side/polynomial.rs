//! Sums of products in one canonical form, so that sides which are equal by algebra are the same expression.

use std::collections::BTreeMap;

/// The number of an expression that is no sum or product itself.
pub type Atom = usize;

/// The factor of each product of atoms. A product is sorted, and no factor is zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Polynomial(BTreeMap<Vec<Atom>, i64>);

impl Polynomial {
    pub fn constant(number: i64) -> Self {
        let mut sum = Self::default();
        sum.add_term(Vec::new(), number);
        sum
    }

    pub fn atom(atom: Atom) -> Self {
        Self([(vec![atom], 1)].into())
    }

    fn add_term(&mut self, atoms: Vec<Atom>, factor: i64) {
        let factor = factor.wrapping_add(self.0.remove(&atoms).unwrap_or(0));
        if factor != 0 {
            self.0.insert(atoms, factor);
        }
    }

    fn only_term(&self) -> Option<(&[Atom], i64)> {
        self.0.first_key_value().filter(|_| self.0.len() == 1).map(|(atoms, &factor)| (&atoms[..], factor))
    }

    pub fn as_constant(&self) -> Option<i64> {
        match self.only_term() {
            Some(([], number)) => Some(number),
            _ => self.0.is_empty().then_some(0),
        }
    }

    pub fn as_atom(&self) -> Option<Atom> {
        if let Some((&[atom], 1)) = self.only_term() { Some(atom) } else { None }
    }

    pub fn atoms(&self) -> impl Iterator<Item = Atom> {
        self.0.keys().flatten().copied()
    }

    /// Products of larger ones would grow without bound.
    pub fn is_small(&self) -> bool {
        const MAX_ATOMS: usize = 48;
        self.atoms().count() <= MAX_ATOMS
    }

    /// Whether its factors are positive, and too small to have wrapped.
    pub fn has_only_modest_positive_terms(&self) -> bool {
        self.0.values().all(|&factor| (0..=i32::MAX.into()).contains(&factor))
    }

    pub fn plus(&self, other: &Self) -> Self {
        let mut sum = self.clone();
        other.0.iter().for_each(|(atoms, &factor)| sum.add_term(atoms.clone(), factor));
        sum
    }

    pub fn times(&self, other: &Self) -> Self {
        let mut product = Self::default();
        for (own_atoms, own_factor) in &self.0 {
            for (other_atoms, &other_factor) in &other.0 {
                let mut atoms = [&own_atoms[..], other_atoms].concat();
                atoms.sort_unstable();
                product.add_term(atoms, own_factor.wrapping_mul(other_factor));
            }
        }
        product
    }

    /// A quotient, and the rest that has not been divided. Either the rest is zero, or the divisor is one term.
    pub fn divided_by(&self, divisor: &Self) -> (Self, Self) {
        let mut quotient = Self::default();
        let mut rest = self.clone();
        // Long division, by the divisor's term of the highest degree.
        let Some((leading, &by)) = divisor.0.iter().max_by_key(|(atoms, _)| (atoms.len(), *atoms)) else {
            return (quotient, rest);
        };
        for (atoms, &factor) in &self.0 {
            if let Some(atoms) = without(atoms, leading).filter(|_| factor.checked_rem(by) == Some(0)) {
                quotient.add_term(atoms, factor / by);
            }
        }
        rest = rest.plus(&quotient.times(divisor).times(&Self::constant(-1)));
        if rest.0.is_empty() || divisor.0.len() == 1 {
            (quotient, rest)
        } else {
            (Self::default(), self.clone())
        }
    }

    /// `sizes` has the value of each atom.
    pub fn value(&self, sizes: &[i64]) -> i64 {
        let term = |(atoms, &factor): (&Vec<Atom>, &i64)| {
            atoms.iter().map(|&atom| sizes[atom]).fold(factor, i64::wrapping_mul)
        };
        self.0.iter().map(term).fold(0, i64::wrapping_add)
    }
}

/// What is left of a product without some of its atoms, if it has them.
fn without(atoms: &[Atom], removed: &[Atom]) -> Option<Vec<Atom>> {
    let mut left = atoms.to_vec();
    for atom in removed {
        left.remove(left.iter().position(|own| own == atom)?);
    }
    Some(left)
}
