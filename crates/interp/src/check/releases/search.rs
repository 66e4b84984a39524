//! Searches the releases that a thread has acquired for an access of another block.

use super::super::Scope;
use super::super::clock::Epoch;
use super::super::log::Site;
use super::{FlagAddress, Flags, History, ReleaseSet, Releases};
use rustc_hash::{FxHashMap, FxHashSet};
use std::rc::Rc;

/// The most sets of releases that one search looks at.
const MAX_SEARCH: usize = 4096;
/// The most results of searches that are remembered.
const MAX_RESULTS: usize = 1 << 14;

/// A set of releases, the block of a thread that holds it, and the widest scope that it counts in.
type Holder<'a> = (&'a ReleaseSet, u64, Scope);
type HolderKey = (*const Vec<(Releases, Scope)>, u64, Scope);

fn key((set, block, limit): Holder<'_>) -> Option<HolderKey> {
    set.0.as_ref().map(|entries| (Rc::as_ptr(entries), block, limit))
}

/// By a holder and another block, a history of that block that the holder leads back to. Each entry
/// has a clone of the holder's set, so that its address stays in use and its entries stay the same.
#[derive(Default)]
pub(super) struct SearchResults(FxHashMap<(HolderKey, u64), (ReleaseSet, Rc<History>)>);

impl History {
    fn lanes_of(&self, epoch: Epoch) -> u32 {
        epoch.lanes & self.clock.known_lanes(epoch.first.warp(), epoch.time)
    }
}

impl Flags {
    /// Returns the histories that a block itself has published among a holder's releases, with
    /// those of the newest flags first.
    fn published_to<'a>(
        &'a self,
        (set, block, limit): Holder<'a>,
        publisher: u64,
    ) -> impl Iterator<Item = &'a Rc<History>> {
        let needed = self.scope_between(publisher, block);
        let reaching =
            set.entries().iter().rev().filter(move |(_, scope)| limit.min(*scope) >= needed);
        reaching.filter_map(move |(releases, _)| {
            self.all[releases.flag].published_by(publisher, releases.count)?.0[needed as usize]
                .as_ref()
        })
    }

    /// Returns the holders whose releases another holder has acquired with its own.
    fn passed_on_to<'a>(
        &'a self,
        (set, block, limit): Holder<'a>,
    ) -> impl Iterator<Item = Holder<'a>> {
        set.entries().iter().flat_map(move |&(Releases { flag, count }, scope)| {
            let (flag, scope) = (&self.all[flag], scope.min(limit));
            let relayed = flag.relays.iter().filter_map(move |&relay| {
                let needed = Some(self.scope_between(relay, block)).filter(|it| *it <= scope)?;
                let history = flag.published_by(relay, count)?.within(needed)?;
                Some((&history.acquired, relay, Scope::Device))
            });
            relayed.chain([(&flag.bundle, block, scope)])
        })
    }

    /// Returns whether a set of releases has an epoch, without a search through third blocks.
    pub fn has_directly(&self, set: &ReleaseSet, block: u64, earlier: Epoch) -> bool {
        let mut histories = self.published_to((set, block, Scope::Device), earlier.first.block);
        histories.any(|history| history.lanes_of(earlier) == earlier.lanes)
    }

    /// Returns whether a set of releases has any lane of an epoch, without such a search.
    pub fn has_any_directly(&self, set: &ReleaseSet, block: u64, earlier: Epoch) -> bool {
        let mut histories = self.published_to((set, block, Scope::Device), earlier.first.block);
        histories.any(|history| history.lanes_of(earlier) != 0)
    }

    /// Returns the lanes of an epoch that a set of releases leads back to, directly or through
    /// what the releasing blocks had acquired. A thread of `block` holds the set.
    ///
    /// A release counts if both its scope and the reader's hold the two blocks. The search goes
    /// through each block that passes something on, and returns `None` after [`MAX_SEARCH`] sets.
    /// What it finds is remembered, so that a chain of blocks is not walked again for each link.
    pub fn search(&self, set: &ReleaseSet, block: u64, earlier: Epoch) -> Option<u32> {
        let (start, publisher) = ((set, block, Scope::Device), earlier.first.block);
        let Some(start_key) = key(start).filter(|_| self.may_have_released(earlier)) else {
            return Some(0);
        };
        let (mut pending, mut visited) = (Vec::new(), FxHashSet::default());
        let (results, mut next, mut found) = (&mut self.results.borrow_mut().0, Some(start), 0);
        while let Some(holder) = next {
            let known =
                key(holder).and_then(|key| results.get(&(key, publisher))).map(|(_, it)| it);
            let last =
                known.into_iter().chain(self.published_to(holder, publisher)).find(|history| {
                    found |= history.lanes_of(earlier);
                    found == earlier.lanes
                });
            if let Some(history) = last.filter(|_| !visited.is_empty()).cloned() {
                if results.len() >= MAX_RESULTS {
                    results.clear();
                }
                results.insert((start_key, publisher), (set.clone(), history));
            }
            if found == earlier.lanes {
                break;
            }
            pending.extend(
                self.passed_on_to(holder)
                    .filter(|it| key(*it).is_some_and(|key| visited.insert(key))),
            );
            if visited.len() > MAX_SEARCH {
                tracing::debug!(block, "too many flags lie between two accesses");
                return None;
            }
            next = pending.pop();
        }
        Some(found)
    }

    /// Returns whether an epoch's block has released it at a flag by now, within any scope.
    pub fn has_released(&self, address: FlagAddress, earlier: Epoch) -> bool {
        let flag = self.numbers.get(&address).map(|number| &self.all[*number]);
        let released = flag.and_then(|flag| flag.published_by(earlier.first.block, flag.releases));
        released
            .and_then(|all| all.within(Scope::Block))
            .is_some_and(|it| it.lanes_of(earlier) != 0)
    }

    /// Returns the scope and the site of a release that has an epoch, and that a thread of `block`
    /// has read, but whose scope leaves that block out.
    pub fn narrow_release(
        &self,
        history: &History,
        block: u64,
        earlier: Epoch,
    ) -> Option<(Scope, Site)> {
        let needed = self.scope_between(earlier.first.block, block);
        let mut all = history.acquired.entries().iter().chain(history.observed.entries());
        all.find_map(|(releases, _)| {
            let released =
                self.all[releases.flag].published_by(earlier.first.block, releases.count)?;
            [Scope::Cluster, Scope::Block].into_iter().filter(|it| *it < needed).find_map(|scope| {
                let history = released.within(scope).filter(|it| it.lanes_of(earlier) != 0)?;
                Some((scope, history.fence?))
            })
        })
    }
}
