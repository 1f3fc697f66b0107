// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Device memory. It is behind no BAR, so each copy goes through commands.

use crate::{
    adapter::{Adapter, AdapterObject},
    commands::{CreateDm, DestroyDm, ReadDm, WriteDm},
    common::{abi, command::Channel, loan::DeviceObject},
    numbers::{ObjectNumber, Owner},
    rdma::{device::Device, dm::Operations, ioctl::MethodIds},
};
use kernel::{prelude::*, sync::Arc, uaccess::UserSlice};

pub(crate) struct Dm {
    adapter: Arc<Adapter>,
    length: u32,
    object: AdapterObject<DestroyDm, ObjectNumber>,
}

impl Dm {
    pub(crate) fn number(&self) -> u32 {
        self.object.get()
    }
}

fn range(dm: u32, offset: u32, length: u32) -> abi::cnuas_dm_range {
    abi::cnuas_dm_range {
        dm,
        offset,
        length,
        reserved: 0,
    }
}

impl Operations<Adapter> for Dm {
    const COPY: MethodIds = MethodIds {
        method: abi::CNUAS_METHOD_COPY_DM as u16,
        handle: abi::CNUAS_COPY_DM_HANDLE as u16,
        request: abi::CNUAS_COPY_DM_REQUEST as u16,
    };
    type CopyRequest = abi::cnuas_copy_dm_request;

    /// Each block has addresses of its own that start at zero, and so has every alignment.
    fn create(device: &Device<Adapter>, length: u64, _log_alignment: u32) -> Result<Self> {
        let adapter = device.data().clone();
        if !(1..=adapter.info.max_dm_bytes.into()).contains(&length) {
            return Err(EINVAL);
        }
        let (number, length) = (adapter.dms.allocate(Owner::User, ())?, length as u32);
        let command = CreateDm(range(number.get(), 0, length));
        let object = DeviceObject::create(&adapter.hardware, number, |_| command)?;
        Ok(Self {
            adapter,
            length,
            object,
        })
    }

    fn copy(&self, request: &abi::cnuas_copy_dm_request) -> Result {
        let (start, length) = (
            u32::try_from(request.offset)?,
            u32::try_from(request.length)?,
        );
        let end = start
            .checked_add(length)
            .filter(|&end| end <= self.length)
            .ok_or(EINVAL)?;
        if (start | length) % abi::CNUAS_COPY_ALIGN != 0 || request.reserved != 0 {
            return Err(EINVAL);
        }
        let pieces = (start..end).step_by(abi::CNUAS_DM_PIECE as usize);
        let mut pieces =
            pieces.map(|at| range(self.number(), at, abi::CNUAS_DM_PIECE.min(end - at)));
        let memory = UserSlice::new(
            UserPtr::from_addr(request.address.try_into()?),
            length as usize,
        );
        let hardware = &self.adapter.hardware;
        match request.direction {
            abi::CNUAS_COPY_TO_DEVICE => {
                let mut reader = memory.reader();
                pieces.try_for_each(|range| {
                    let mut command = abi::cnuas_write_dm {
                        range,
                        ..Default::default()
                    };
                    reader.read_slice_partial(&mut command.data.bytes, 0)?;
                    hardware.run(WriteDm(command))
                })
            }
            abi::CNUAS_COPY_FROM_DEVICE => {
                let mut writer = memory.writer();
                pieces.try_for_each(|range| {
                    writer
                        .write_slice_partial(&hardware.run(ReadDm(range))?.bytes, 0)
                        .map(drop)
                })
            }
            _ => Err(EINVAL),
        }
    }
}
