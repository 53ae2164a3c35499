//! Puts a decoder's new keys or values behind those that it remembers. Each sequence of a batch has its own length.

use crate::error::{Error, require};
use crate::runtime::{Context, Subnormals};
use crate::simd::{Dst, Src};

/// The tensors are `[sequence][head][position][width]`, each with its own number of positions.
#[derive(Clone, Copy)]
pub struct Append {
    pub heads: usize,
    pub width: usize,
    pub past: usize,
    pub new: usize,
    pub present: usize,
}

impl Append {
    /// `starts` tells for each sequence where the new positions go. Zeros follow them.
    pub fn run(
        &self,
        context: &Context,
        past: Src,
        new: Src,
        starts: Src<i64>,
        present: Dst,
    ) -> Result<(), Error> {
        let latest = self.present.checked_sub(self.new).map(|room| room.min(self.past) as i64);
        let fits =
            |sequence: usize| latest.is_some_and(|latest| (0..=latest).contains(&starts.get(sequence)));
        require((0..starts.len()).all(fits), Error::Argument("a sequence's length does not suit its cache"))?;
        let [past_len, new_len, present_len] =
            [self.past, self.new, self.present].map(|positions| positions * self.width);
        let crew = context.crew(context.workers_for(present.len() as f64 / 2.0), Subnormals::Keep);
        crew.run(starts.len() * self.heads, &|_, head| {
            let kept = starts.get(head / self.heads) as usize * self.width;
            let mut target = present.part(head * present_len, present_len);
            target.take(kept).copy_from(past.part(head * past_len, kept));
            target.take(new_len).copy_from(new.part(head * new_len, new_len));
            target.fill(0.0);
        });
        Ok(())
    }
}
