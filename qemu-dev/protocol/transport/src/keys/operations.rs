// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The work requests that change keys: bind, local invalidate and fast registration. A request that
//! fails changes nothing.

use cnuas_wire::Key;

use super::{index, Access, KeyGrant, KeyKind, KeySide, KeyTable, KeyTarget, KeyUser, TAG_BITS};
use crate::completion::Status;
use crate::host::{Host, PageTable};

/// What a work request does to a key of its queue pair's protection domain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyOperation {
    /// Binds a window.
    Bind(Bind),
    /// Frees a fast region or a window of type 2, once all earlier requests have completed.
    Invalidate(Key),
    /// Gives memory to a free fast region. Only a privileged queue pair may do this.
    FastRegister(FastRegistration),
}

/// The binding of a window to part of a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bind {
    /// The window's present key. For type 2 the tag is ignored, because the window must be free
    /// anyway.
    pub window: Key,
    /// The window's next key. Only the tag is used.
    pub new_key: Key,
    /// The region.
    pub region: Key,
    /// The address at which the window starts.
    pub address: u64,
    /// The window's length in bytes. A length of 0 unbinds a window of type 1.
    pub length: u64,
    /// What peers may do there. Only a window of type 2 can be zero-based.
    pub access: Access,
}

/// The registration of a fast region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FastRegistration {
    /// The region's index, with its next tag.
    pub key: Key,
    /// The region's access rights.
    pub access: Access,
    /// The address by which requests refer to the region's first byte.
    pub iova: u64,
    /// Its length in bytes.
    pub length: u64,
    /// Its memory.
    pub pages: PageTable,
}

impl<P> KeyTable<P> {
    pub fn execute(
        &mut self,
        host: &mut impl Host<Pages = P>,
        user: KeyUser,
        operation: &KeyOperation,
    ) -> Result<(), Status> {
        let done = match operation {
            KeyOperation::Bind(bind) => self.bind(user, bind),
            KeyOperation::Invalidate(key) => self.invalidate(user, KeySide::Local, *key),
            KeyOperation::FastRegister(_) if !user.privileged => {
                return Err(Status::LocalQpOperation);
            }
            KeyOperation::FastRegister(request) => self.fast_register(host, user, request),
        };
        done.ok_or(Status::MemoryManagement)
    }

    fn bind(&mut self, user: KeyUser, bind: &Bind) -> Option<()> {
        let window = self.owned(user, bind.window)?;
        let is_zero_based = bind.access.contains(Access::ZERO_BASED);
        let only_for = match (window.kind?, &window.target) {
            (KeyKind::Window1, _) if window.key == bind.window && !is_zero_based => None,
            (KeyKind::Window2, KeyTarget::Free) if bind.length != 0 => Some(user.qp),
            _ => return None,
        };
        let target = match bind.length {
            0 => KeyTarget::Free,
            _ => KeyTarget::Window {
                region: bind.region,
                offset: self.offset_in_region(user, bind)?,
                only_for,
            },
        };
        let key = Key((index(bind.window) << TAG_BITS) | (bind.new_key.0 % (1 << TAG_BITS)));
        let grant = KeyGrant::new(bind.access, bind.address, bind.length);
        self.retarget(key, grant, target);
        Some(())
    }

    /// Returns where a window would start in its region, if the region allows it.
    fn offset_in_region(&self, user: KeyUser, bind: &Bind) -> Option<u64> {
        let region = self.owned(user, bind.region)?;
        let grant = region.grant;
        let is_allowed = region.key == bind.region
            && matches!(region.target, KeyTarget::Pages { .. })
            && grant.access.allows_writes_of(bind.access)
            && !grant.access.contains(Access::ZERO_BASED);
        let offset = grant.offset_of(bind.address, bind.length, Access::MW_BIND);
        offset.filter(|_| is_allowed)
    }

    /// Invalidates a key, if `side` is allowed to. Invalidating a key that is already free
    /// succeeds.
    pub fn invalidate(&mut self, user: KeyUser, side: KeySide, key: Key) -> Option<()> {
        let entry = self.owned(user, key).filter(|it| it.key == key)?;
        let peer_may = match entry.target {
            KeyTarget::Free => true,
            KeyTarget::Pages { .. } => entry.grant.access.intersects(Access::REMOTE),
            KeyTarget::Window { only_for, .. } => only_for == Some(user.qp),
        };
        let is_allowed = matches!(entry.kind?, KeyKind::FastRegion | KeyKind::Window2)
            && !entry.target.has_windows()
            && (side == KeySide::Local || peer_may);
        is_allowed.then(|| self.retarget(key, KeyGrant::default(), KeyTarget::Free))
    }

    fn fast_register(
        &mut self,
        host: &mut impl Host<Pages = P>,
        user: KeyUser,
        request: &FastRegistration,
    ) -> Option<()> {
        let entry = self.owned(user, request.key)?;
        let (KeyKind::FastRegion, KeyTarget::Free) = (entry.kind?, &entry.target) else {
            return None;
        };
        let grant = KeyGrant::of_region(request.access, request.iova, request.length)?;
        let pages = host.load_pages(&request.pages, request.length).ok()?;
        self.retarget(request.key, grant, KeyTarget::pages(pages));
        Some(())
    }
}
