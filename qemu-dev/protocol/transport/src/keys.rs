// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The key table: regions and windows, and the verbs that make and change them.

mod denial;
mod operations;

use cnuas_wire::Key;

pub use self::operations::{Bind, FastRegistration, KeyOperation};
use crate::table::Table;
use crate::work::Sge;
use crate::Error;

/// A protection domain. Objects can be used together only if they are in the same one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Pd(pub u32);

bitflags::bitflags! {
    /// What may be done to a region, or through a queue pair. Local reads are always allowed.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Access: u32 {
        /// Receives and reads may store into the region.
        const LOCAL_WRITE = 1 << 0;
        /// A peer may write the memory.
        const REMOTE_WRITE = 1 << 1;
        /// A peer may read the memory.
        const REMOTE_READ = 1 << 2;
        /// A peer may change its words with atomic operations.
        const REMOTE_ATOMIC = 1 << 3;
        /// Windows may be bound to the region.
        const MW_BIND = 1 << 4;
        /// Requests address the memory by offset from its start, and not by `iova`.
        const ZERO_BASED = 1 << 5;
        /// A peer may ask for a flush to global visibility.
        const FLUSH_GLOBAL = 1 << 8;
        /// A peer may ask for a flush to persistence. Such a flush always fails, because no memory
        /// here is persistent.
        const FLUSH_PERSISTENT = 1 << 9;
    }
}

impl Access {
    const REMOTE: Self = Self::REMOTE_READ.union(Self::REMOTE_CHANGE);
    const REMOTE_CHANGE: Self = Self::REMOTE_WRITE.union(Self::REMOTE_ATOMIC);

    /// Whether a region with these rights may grant `rights` to peers. Remote writes and atomics
    /// need `LOCAL_WRITE`.
    fn allows_writes_of(self, rights: Self) -> bool {
        self.contains(Self::LOCAL_WRITE) || !rights.intersects(Self::REMOTE_CHANGE)
    }
}

/// A registered range of memory.
#[derive(Debug)]
pub struct Region<P> {
    /// The protection domain of the queue pairs that may use it.
    pub pd: Pd,
    /// What those queue pairs and their peers may do.
    pub access: Access,
    /// The address by which requests refer to the region's first byte.
    pub iova: u64,
    /// Its length in bytes.
    pub length: u64,
    /// The memory.
    pub pages: P,
}

/// The addresses of a region, and the memory behind them.
#[derive(Debug)]
pub struct RegionTranslation<P> {
    /// The address by which requests refer to the region's first byte.
    pub iova: u64,
    /// Its length in bytes.
    pub length: u64,
    /// The memory.
    pub pages: P,
}

/// A key that allows nothing until a work request registers or binds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyKind {
    /// A region for fast registration.
    FastRegion,
    /// A memory window of type 1. Any queue pair in its protection domain can use it, until it is
    /// bound again.
    Window1,
    /// A memory window of type 2B. Only the queue pair that bound it can use it, until it is
    /// invalidated.
    Window2,
}

/// Identifies a queue pair. Unlike a queue pair number, a serial is never reused.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct QpSerial(pub u64);

/// The queue pair on whose behalf a key is used.
#[derive(Clone, Copy)]
pub(crate) struct KeyUser {
    pub pd: Pd,
    pub qp: QpSerial,
    pub privileged: bool,
}

/// Whether a key comes from a local work request (an L_Key) or from a peer's packet (an R_Key).
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum KeySide {
    Local,
    Remote,
}

/// The addresses that a key covers, and what it allows there.
#[derive(Clone, Copy, Default)]
struct KeyGrant {
    access: Access,
    start: u64,
    length: u64,
}

impl KeyGrant {
    fn new(access: Access, iova: u64, length: u64) -> Self {
        let is_zero_based = access.contains(Access::ZERO_BASED);
        Self {
            access,
            start: if is_zero_based { 0 } else { iova },
            length,
        }
    }

    fn of_region(access: Access, iova: u64, length: u64) -> Option<Self> {
        let is_valid = access.allows_writes_of(access) && iova.checked_add(length).is_some();
        is_valid.then(|| Self::new(access, iova, length))
    }

    /// Returns a range's offset from the start of the grant, if `access` is allowed to the whole
    /// range.
    fn offset_of(&self, address: u64, length: u64, access: Access) -> Option<u64> {
        let offset = address.checked_sub(self.start)?;
        let is_allowed =
            self.access.contains(access) && length <= self.length.checked_sub(offset)?;
        is_allowed.then_some(offset)
    }
}

/// What a key leads to.
enum KeyTarget<P> {
    /// Nothing: the key is free.
    Free,
    /// A region's memory. It cannot be changed or freed while `windows` is not zero.
    Pages { pages: P, windows: u32 },
    /// A window onto part of a region. With `only_for`, only that queue pair can use it.
    Window {
        region: Key,
        offset: u64,
        only_for: Option<QpSerial>,
    },
}

impl<P> KeyTarget<P> {
    fn pages(pages: P) -> Self {
        Self::Pages { pages, windows: 0 }
    }

    fn has_windows(&self) -> bool {
        matches!(self, Self::Pages { windows: 1.., .. })
    }
}

struct KeyEntry<P> {
    /// The key, including its present tag.
    key: Key,
    pd: Pd,
    /// `None` for an ordinary region, which a verb has registered.
    kind: Option<KeyKind>,
    grant: KeyGrant,
    target: KeyTarget<P>,
}

/// The regions and windows, by key. A key's upper 24 bits are its index, and its lower 8 bits are a
/// tag.
pub(crate) struct KeyTable<P> {
    entries: Table<KeyEntry<P>>,
    pub dma_key: Key,
}

const TAG_BITS: u32 = 8;

fn index(key: Key) -> u32 {
    key.0 >> TAG_BITS
}

impl<P> KeyTable<P> {
    pub fn new(limit: u32, dma_key: Key) -> Self {
        Self {
            entries: Table::new(limit),
            dma_key,
        }
    }

    #[inline]
    pub fn prefetch(&self) {
        self.entries.prefetch();
    }

    pub fn count(&self) -> usize {
        self.entries.values().count()
    }

    pub fn register(&mut self, key: Key, region: Region<P>) -> Result<(), Error> {
        let grant = KeyGrant::of_region(region.access, region.iova, region.length);
        self.insert(KeyEntry {
            key,
            pd: region.pd,
            kind: None,
            grant: grant.ok_or(Error::Invalid)?,
            target: KeyTarget::pages(region.pages),
        })
    }

    pub fn create(&mut self, key: Key, pd: Pd, kind: KeyKind) -> Result<(), Error> {
        self.insert(KeyEntry {
            key,
            pd,
            kind: Some(kind),
            grant: KeyGrant::default(),
            target: KeyTarget::Free,
        })
    }

    fn insert(&mut self, entry: KeyEntry<P>) -> Result<(), Error> {
        // A work request can change an entry's tag, so no entry may share the DMA key's index.
        if index(entry.key) == index(self.dma_key) {
            return Err(Error::Invalid);
        }
        self.entries.insert(index(entry.key), entry)
    }

    pub fn modify(
        &mut self,
        key: Key,
        pd: Pd,
        access: Access,
        translation: Option<RegionTranslation<P>>,
    ) -> Result<(), Error> {
        let entry = self.entries.get_mut(index(key));
        let entry = entry.filter(|it| it.key == key).ok_or(Error::NotFound)?;
        if entry.target.has_windows() {
            return Err(Error::InUse);
        }
        let old = entry.grant;
        let grant = match &translation {
            _ if entry.kind.is_some() => None,
            Some(new) => KeyGrant::of_region(access, new.iova, new.length),
            // The iova of a zero-based region is not kept, so the region cannot stop being
            // zero-based without a new translation.
            None if (old.access - access).contains(Access::ZERO_BASED) => None,
            None => KeyGrant::of_region(access, old.start, old.length),
        };
        (entry.pd, entry.grant) = (pd, grant.ok_or(Error::Invalid)?);
        if let Some(new) = translation {
            entry.target = KeyTarget::pages(new.pages);
        }
        Ok(())
    }

    pub fn deregister(&mut self, key: Key) -> Result<(), Error> {
        let entry = self.entries.get(index(key)).ok_or(Error::NotFound)?;
        if entry.target.has_windows() {
            return Err(Error::InUse);
        }
        self.retarget(key, KeyGrant::default(), KeyTarget::Free);
        self.entries.remove(index(key));
        Ok(())
    }

    pub fn unbind_windows(&mut self, key: Key) {
        let is_bound = |entry: &&KeyEntry<P>| match entry.target {
            KeyTarget::Window { region, .. } => index(region) == index(key),
            _ => false,
        };
        let windows = self.entries.values().filter(is_bound);
        for window in windows.map(|entry| entry.key).collect::<Vec<_>>() {
            self.retarget(window, KeyGrant::default(), KeyTarget::Free);
        }
    }

    /// Returns the memory of a range and its offset there, if its key allows `access` to all of it.
    pub fn find(
        &self,
        user: KeyUser,
        side: KeySide,
        range: Sge,
        access: Access,
    ) -> Option<(&P, u64)> {
        let entry = self.owned(user, range.key)?;
        let grant = (entry.key == range.key).then_some(&entry.grant)?;
        let within = grant.offset_of(range.address, range.length.into(), access)?;
        match entry.target {
            KeyTarget::Pages { ref pages, .. } => Some((pages, within)),
            KeyTarget::Window {
                region,
                offset,
                only_for,
            } if side == KeySide::Remote && only_for.is_none_or(|qp| qp == user.qp) => {
                match &self.entries.get(index(region))?.target {
                    KeyTarget::Pages { pages, .. } => Some((pages, offset + within)),
                    _ => None,
                }
            }
            _ => None,
        }
    }

    /// Whether an R_Key is valid for `user`, and allows `access`.
    pub fn allows(&self, user: KeyUser, key: Key, access: Access) -> bool {
        self.owned(user, key).is_some_and(|entry| {
            let range = Sge {
                address: entry.grant.start,
                length: 0,
                key,
            };
            self.find(user, KeySide::Remote, range, access).is_some()
        })
    }

    /// Returns the entry at a key's index, whatever its tag, if it is in the user's domain.
    fn owned(&self, user: KeyUser, key: Key) -> Option<&KeyEntry<P>> {
        self.entries.get(index(key)).filter(|it| it.pd == user.pd)
    }

    /// Gives the entry at `key`'s index the tag of `key`, a new grant and a new target. Keeps each
    /// region's count of bound windows up to date.
    fn retarget(&mut self, key: Key, grant: KeyGrant, target: KeyTarget<P>) {
        if let Some(windows) = self.windows_beside(&target) {
            *windows += 1;
        }
        if let Some(entry) = self.entries.get_mut(index(key)) {
            (entry.key, entry.grant) = (key, grant);
            let old = std::mem::replace(&mut entry.target, target);
            if let Some(windows) = self.windows_beside(&old) {
                *windows -= 1;
            }
        }
    }

    /// If `target` is a window, returns the count of windows that are bound to its region.
    fn windows_beside(&mut self, target: &KeyTarget<P>) -> Option<&mut u32> {
        let KeyTarget::Window { region, .. } = target else {
            return None;
        };
        match &mut self.entries.get_mut(index(*region))?.target {
            KeyTarget::Pages { windows, .. } => Some(windows),
            _ => None,
        }
    }
}
