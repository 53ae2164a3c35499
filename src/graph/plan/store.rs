//! What the programs of one model share: folded values and prepared weights.

use super::Compiled;
use crate::graph::{Fingerprint, Result};
use crate::runtime::Cache;
use once_cell::race::OnceBox;
use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Weak};

type Shared = Arc<dyn Any + Send + Sync>;

/// Says how something is made. Each kind of thing has a key of its own type.
pub trait Key: Hash + 'static {
    type Made: Any + Send + Sync;
}

/// It only finds things. They live as long as a graph or a program uses them.
#[derive(Default)]
pub struct Store(Cache<Entries>);

#[derive(Default)]
struct Entries {
    by_key: HashMap<Fingerprint, Weak<dyn Any + Send + Sync>>,
    /// See [`Store::keep_weights_of`].
    latest: Vec<Shared>,
}

fn fingerprint<K: Key>(key: &K) -> Fingerprint {
    Fingerprint::of((TypeId::of::<K>(), key))
}

impl Store {
    pub(super) fn get<K: Key>(&self, key: &K) -> Option<Arc<K::Made>> {
        let key = fingerprint(key);
        self.0.with(|entries| entries.by_key.get(&key)?.upgrade())?.downcast().ok()
    }

    /// No lock is held while `make` runs, so two threads may both make it.
    pub(in crate::graph) fn get_or_make<K: Key>(
        &self,
        key: &K,
        make: impl FnOnce() -> Result<K::Made>,
    ) -> Result<Arc<K::Made>> {
        if let Some(known) = self.get(key) {
            return Ok(known);
        }
        let made = Arc::new(make()?);
        let entry = Arc::downgrade(&made);
        self.0.with(|entries| {
            if entries.by_key.len() == entries.by_key.capacity() {
                entries.by_key.retain(|_, entry| entry.strong_count() > 0);
            }
            entries.by_key.insert(fingerprint(key), entry);
        });
        Ok(made)
    }

    /// For a front end that builds a graph for each size: the next one finds what this one has made.
    pub(in crate::graph) fn keep_weights_of(&self, compiled: &Compiled) {
        let mut latest =
            compiled.kept.iter().flat_map(Kept::entries).map(|entry| entry.made.clone()).collect();
        self.0.with(|entries| std::mem::swap(&mut entries.latest, &mut latest));
    }
}

/// What a graph keeps for one of its values, so that planning again takes neither a hash nor a lock.
#[derive(Default)]
pub struct Kept(OnceBox<Entry>);

struct Entry {
    class: usize,
    made: Shared,
    next: Kept,
}

impl Kept {
    fn entries(&self) -> impl Iterator<Item = &Entry> {
        std::iter::successors(self.0.get(), |entry| entry.next.0.get())
    }

    /// There are only a few classes for each type.
    pub fn get_or_make<T: Any + Send + Sync>(
        &self,
        class: usize,
        make: impl FnOnce() -> Result<Arc<T>>,
    ) -> Result<Arc<T>> {
        if let Some(known) = self
            .entries()
            .filter(|entry| entry.class == class)
            .find_map(|entry| entry.made.clone().downcast().ok())
        {
            return Ok(known);
        }
        let made = make()?;
        let mut entry = Box::new(Entry { class, made: made.clone(), next: Self::default() });
        while let Err(refused) = self.entries().last().map_or(self, |last| &last.next).0.set(entry) {
            entry = refused;
        }
        Ok(made)
    }
}
