// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Device nodes, with what `kernel::miscdevice` lacks: a name that is chosen at run time, a mode, a
//! parent, data of the node's own, files in sysfs, and open files that keep the module loaded.
//!
//! C header: `include/linux/miscdevice.h`

use crate::common::{
    bindings::{self, raw_device},
    on_unbind,
};
use core::{marker::PhantomData, mem, ptr, slice};
use kernel::{
    container_of,
    device::{Bound, Device},
    error::{from_result, to_result},
    fs::File,
    mm::virt::VmaNew,
    page::PAGE_SIZE,
    prelude::*,
    str::{CString, Formatter},
    types::Opaque,
};

/// A driver's data for an open file. Closing the file drops it, perhaps long after the node has
/// been removed.
pub(crate) trait Operations: Send + Sync + Sized + 'static {
    /// The driver's data for a node.
    type Node: Send + Sync + 'static;

    /// No other miscellaneous device can be opened or removed meanwhile, so it should be quick.
    fn open(node: &Self::Node) -> Result<Self>;

    /// Serves 32-bit programs too, so each argument must have one layout for both.
    fn ioctl(&self, request: u32, argument: UserPtr) -> Result;

    /// Runs with the process's `mmap_lock` held.
    fn mmap(&self, file: &File, area: &VmaNew) -> Result;
}

/// The `struct file_operations` of a `T`.
pub(crate) struct OperationTable<T>(bindings::file_operations, PhantomData<T>);

// SAFETY: The table never changes.
unsafe impl<T> Sync for OperationTable<T> {}

/// A file that anybody may read, in a node's folder in sysfs.
#[repr(C)]
pub(crate) struct Attribute<T: Operations> {
    raw: bindings::device_attribute,
    write_text: fn(&T::Node, &mut Formatter<'_>) -> Result,
}

// SAFETY: An attribute never changes.
unsafe impl<T: Operations> Sync for Attribute<T> {}

impl<T: Operations> Attribute<T> {
    /// The file holds what `write_text` writes, up to a page.
    pub(crate) const fn new(
        name: &'static CStr,
        write_text: fn(&T::Node, &mut Formatter<'_>) -> Result,
    ) -> Self {
        // SAFETY: All other fields are optional, and zero when absent.
        let mut raw: bindings::device_attribute = unsafe { mem::zeroed() };
        (raw.attr.name, raw.attr.mode) = (name.to_bytes_with_nul().as_ptr(), 0o444);
        raw.show = Some(Self::show);
        Self { raw, write_text }
    }

    /// # Safety
    ///
    /// Only sysfs may call this, for a node from [`OperationTable::register`].
    unsafe extern "C" fn show(
        device: *mut bindings::device,
        attribute: *mut bindings::device_attribute,
        page: *mut c_char,
    ) -> isize {
        // SAFETY: The device's data is the node, whose deregistration waits for this call. `raw`
        // is the attribute's first field, and sysfs lends us a zeroed page.
        let (node, attribute, page) = unsafe {
            let raw = Opaque::cast_from((*device).driver_data.cast::<bindings::miscdevice>());
            let node = &*container_of!(raw, Node<T>, raw);
            (
                node,
                &*attribute.cast::<Self>(),
                slice::from_raw_parts_mut(page, PAGE_SIZE),
            )
        };
        let mut text = Formatter::new(page);
        match (attribute.write_text)(&node.data, &mut text) {
            Ok(()) => text.bytes_written() as isize,
            Err(error) => error.to_errno() as isize,
        }
    }
}

/// A registered node.
struct Node<T: Operations> {
    raw: Opaque<bindings::miscdevice>,
    name: CString,
    /// A list of groups, its one group, and the attributes of that. Each list ends with null.
    groups: Opaque<[*const bindings::attribute_group; 2]>,
    group: Opaque<bindings::attribute_group>,
    attributes: KVec<*const bindings::attribute>,
    data: T::Node,
}

// SAFETY: Any thread may deregister a node, and its data is `Send`.
unsafe impl<T: Operations> Send for Node<T> {}

impl<T: Operations> OperationTable<T> {
    /// Each open file will keep `module` loaded.
    pub(crate) const fn new(module: &'static ThisModule) -> Self {
        let table = bindings::file_operations {
            owner: module.as_ptr().cast(),
            open: Some(Self::open),
            release: Some(Self::release),
            unlocked_ioctl: Some(Self::ioctl),
            #[cfg(CONFIG_COMPAT)]
            compat_ioctl: Some(bindings::compat_ptr_ioctl),
            mmap: Some(Self::mmap),
            // SAFETY: Each operation is optional, and null when absent.
            ..unsafe { mem::zeroed() }
        };
        Self(table, PhantomData)
    }

    /// Adds `/dev/NAME` with the permissions `mode`, and its `files` in sysfs, until `parent` is unbound.
    pub(crate) fn register(
        &'static self,
        parent: &Device<Bound>,
        name: CString,
        mode: u16,
        files: &'static [Attribute<T>],
        data: T::Node,
    ) -> Result {
        let raw = Opaque::new(bindings::miscdevice {
            minor: bindings::MISC_DYNAMIC_MINOR as c_int,
            fops: &self.0,
            parent: raw_device(parent),
            mode,
            ..Default::default()
        });
        let mut attributes = KVec::new();
        for file in files {
            attributes.push(ptr::from_ref(file).cast(), GFP_KERNEL)?;
        }
        attributes.push(ptr::null(), GFP_KERNEL)?;
        let node = Node::<T> {
            raw,
            name,
            groups: Opaque::zeroed(),
            group: Opaque::zeroed(),
            attributes,
            data,
        };
        let node = KBox::pin(node, GFP_KERNEL)?;
        // SAFETY: Nobody else knows the node yet. It is pinned, and stays until it is deregistered.
        to_result(unsafe {
            (*node.group.get()).__bindgen_anon_2.attrs_const = node.attributes.as_ptr();
            node.groups.get().write([node.group.get(), ptr::null()]);
            (*node.raw.get()).groups = node.groups.get().cast();
            (*node.raw.get()).name = node.name.as_char_ptr();
            bindings::misc_register(node.raw.get())
        })?;
        // SAFETY: This undoes the call above.
        on_unbind(parent, move || unsafe {
            bindings::misc_deregister(node.raw.get());
        })
    }

    /// # Safety
    ///
    /// Only `misc_open` may call this, for a node from [`Self::register`].
    unsafe extern "C" fn open(inode: *mut bindings::inode, file: *mut bindings::file) -> c_int {
        from_result(|| {
            // SAFETY: `misc_open` has put the node into the file, and holds the lock that
            // deregistration takes.
            let node = unsafe {
                let raw = Opaque::cast_from((*file).private_data.cast::<bindings::miscdevice>());
                &*container_of!(raw, Node<T>, raw)
            };
            let data = KBox::new(T::open(&node.data)?, GFP_KERNEL_ACCOUNT)?;
            // SAFETY: Nobody else uses a file that is being opened. The call always succeeds.
            unsafe {
                (*file).private_data = KBox::into_raw(data).cast();
                Ok(bindings::nonseekable_open(inode, file))
            }
        })
    }

    /// # Safety
    ///
    /// Only the VFS may call this, as the operation of that name of a file with this table.
    unsafe extern "C" fn release(_: *mut bindings::inode, file: *mut bindings::file) -> c_int {
        // SAFETY: `open` has stored the box, and this is the file's last operation.
        drop(unsafe { KBox::from_raw((*file).private_data.cast::<T>()) });
        0
    }

    /// # Safety
    ///
    /// As for [`Self::release`].
    unsafe extern "C" fn ioctl(
        file: *mut bindings::file,
        request: c_uint,
        argument: c_ulong,
    ) -> c_long {
        // SAFETY: `open` has stored the data, which stays until the file is released.
        let data = unsafe { &*(*file).private_data.cast::<T>() };
        let result = data.ioctl(request, UserPtr::from_addr(argument));
        result.map_or_else(|error| error.to_errno() as c_long, |()| 0)
    }

    /// # Safety
    ///
    /// As for [`Self::release`].
    unsafe extern "C" fn mmap(
        file: *mut bindings::file,
        area: *mut bindings::vm_area_struct,
    ) -> c_int {
        // SAFETY: As in `ioctl`. The area is being set up, and `mmap` does not lock the file's
        // position.
        let (data, file, area) = unsafe {
            (
                &*(*file).private_data.cast::<T>(),
                File::from_raw_file(file.cast()),
                VmaNew::from_raw(area.cast()),
            )
        };
        from_result(|| data.mmap(file, area).map(|()| 0))
    }
}
