// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The deadline of each node, and the earliest of them.

use cnuas_wire::Time;

/// Stands for no deadline.
const NEVER: u64 = u64::MAX;

/// A tournament tree, in an array as a binary heap is: the root is at 1, and the children of `i` are
/// at `2i` and `2i + 1`. The second half holds the nodes' deadlines in nanoseconds, and each other
/// entry the earlier of its two children. Deadlines change far more often than they expire, and a
/// change costs one walk towards the root.
#[derive(Default)]
pub struct Timers(Vec<u64>);

impl Timers {
    #[inline]
    fn leaves(&self) -> usize {
        self.0.len() / 2
    }

    #[inline]
    fn at(&self, index: usize) -> u64 {
        self.0.get(index).copied().unwrap_or(NEVER)
    }

    #[inline]
    pub fn earliest(&self) -> Option<Time> {
        (self.at(1) != NEVER).then(|| Time::from_nanos(self.at(1)))
    }

    #[inline]
    pub fn set(&mut self, node: usize, deadline: Option<Time>) {
        if node >= self.leaves() {
            self.grow(node + 1);
        }
        let mut index = self.leaves() + node;
        let mut earliest = deadline.map_or(NEVER, |time| time.as_nanos().min(NEVER - 1));
        while let Some(entry) = self
            .0
            .get_mut(index)
            .filter(|it| index > 0 && **it != earliest)
        {
            *entry = earliest;
            (earliest, index) = (earliest.min(self.at(index ^ 1)), index / 2);
        }
    }

    #[cold]
    fn grow(&mut self, nodes: usize) {
        let deadlines = self.0.split_off(self.leaves());
        self.0 = vec![NEVER; 2 * nodes.next_power_of_two()];
        for (node, deadline) in deadlines.into_iter().enumerate() {
            self.set(
                node,
                (deadline != NEVER).then_some(Time::from_nanos(deadline)),
            );
        }
    }

    /// The first node from the number `first` on whose deadline has come by `now`.
    #[inline]
    pub fn next_due(&self, first: usize, now: Time) -> Option<usize> {
        let is_due = |index| self.at(index) <= now.as_nanos().min(NEVER - 1);
        let mut index = (first < self.leaves() && is_due(1)).then(|| self.leaves() + first)?;
        while !is_due(index) {
            // Go on with the largest subtree that starts right after this one.
            index = (index + 1) >> index.trailing_ones();
            (index > 1).then_some(())?;
        }
        while index < self.leaves() {
            index = 2 * index + usize::from(!is_due(2 * index));
        }
        Some(index - self.leaves())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tree_agrees_with_a_plain_list() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut timers, mut list) = (Timers::default(), [None; 40]);
        for step in 0..4000 {
            let [deadline, now] = [(); 2].map(|()| Time::from_nanos(random.u64(..50)));
            let (node, first) = (random.usize(..=step / 100), random.usize(..70));
            list[node] = random.bool().then_some(deadline);
            timers.set(node, list[node]);
            assert_eq!(timers.earliest(), list.into_iter().flatten().min());
            let due = (first..list.len()).find(|&node| list[node].is_some_and(|it| it <= now));
            assert_eq!(timers.next_due(first, now), due);
        }
    }
}
