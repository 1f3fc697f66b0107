// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Maps each command's opcode to its handler.

use crate::{limits, Bus, Nic};
use cnuas_pci::command_queue::{run, run_on, Command};
use cnuas_pci::status::{CommandError, Result};
use cnuas_uapi::abi;

impl<B: Bus> Nic<B> {
    /// Runs a command to its end, and returns its reply.
    pub(crate) fn execute(&mut self, command: &Command) -> Result<Vec<u8>> {
        let request = &command.request[..];
        let lists = &mut self.lists;
        match command.opcode {
            abi::CNUAS_CMD_QUERY_DEVICE => run(request, |()| {
                Ok(limits::device_info(self.permanent_mac, self.profile))
            }),
            abi::CNUAS_CMD_QUERY_PORT => run(request, |()| Ok(self.port_info())),
            abi::CNUAS_CMD_QUERY_ETH_COUNTERS => run(request, |()| Ok(self.ethernet.counters)),
            abi::CNUAS_CMD_QUERY_RDMA_COUNTERS => run(request, |()| self.rdma_counters()),

            abi::CNUAS_CMD_LOAD_PAGES => lists.run_load(request, &self.guest.page_total),
            abi::CNUAS_CMD_DROP_PAGES => run_on(request, |list| lists.take(list).map(drop)),
            abi::CNUAS_CMD_CREATE_EQ => run(request, |eq| {
                self.guest.events.create_queue(lists, &eq)?;
                self.was_abandoned = false;
                Ok(())
            }),
            abi::CNUAS_CMD_DESTROY_EQ => run_on(request, |eqn| self.guest.destroy_eq(eqn)),

            abi::CNUAS_CMD_SET_ETH_PORT => run(request, |port| {
                self.ethernet.set_port(&port)?;
                self.update_transport();
                self.update_netdev_rules();
                Ok(())
            }),
            abi::CNUAS_CMD_SET_ETH_FILTER => run(request, |filter| {
                self.ethernet.set_filter(&filter)?;
                self.update_netdev_rules();
                Ok(())
            }),
            abi::CNUAS_CMD_START_ETH => run(request, |start| self.ethernet.start(lists, &start)),
            abi::CNUAS_CMD_STOP_ETH => run(request, |()| {
                self.ethernet.stop();
                Ok(())
            }),
            abi::CNUAS_CMD_QUERY_PFC => run(request, |()| Ok(self.port.dcb.pfc())),
            abi::CNUAS_CMD_SET_PFC => run(request, |pfc| self.port.dcb.set_pfc(&pfc)),
            abi::CNUAS_CMD_QUERY_ETS => run(request, |()| Ok(self.port.dcb.ets.settings())),
            abi::CNUAS_CMD_SET_ETS => run(request, |ets| self.port.dcb.ets.set(&ets)),

            abi::CNUAS_CMD_PROCESS_MAD => run(request, |mad| self.process_mad(&mad)),
            abi::CNUAS_CMD_MODIFY_PORT => run(request, |change| self.modify_port(&change)),
            abi::CNUAS_CMD_SET_DESCRIPTION => run(request, |text| {
                self.set_description(&text);
                Ok(())
            }),

            abi::CNUAS_CMD_START_RDMA => run(request, |start| self.start_rdma(&start)),
            abi::CNUAS_CMD_STOP_RDMA => run(request, |()| {
                self.stop_rdma();
                Ok(())
            }),
            abi::CNUAS_CMD_OPEN_CONTEXT => run(request, |open| self.open_context(&open)),
            abi::CNUAS_CMD_CLOSE_CONTEXT => run(request, |close| self.close_context(&close)),
            abi::CNUAS_CMD_SET_GID => run(request, |gid| self.set_gid(&gid)),
            abi::CNUAS_CMD_CLEAR_GID => run_on(request, |index| self.clear_gid(index)),
            abi::CNUAS_CMD_ATTACH_MULTICAST => {
                run(request, |member| self.attach_multicast(&member))
            }
            abi::CNUAS_CMD_DETACH_MULTICAST => {
                run(request, |member| self.detach_multicast(&member))
            }
            abi::CNUAS_CMD_CREATE_MR => run(request, |mr| self.create_mr(&mr)),
            abi::CNUAS_CMD_DESTROY_MR => run_on(request, |key| self.destroy_mr(key)),
            abi::CNUAS_CMD_REVOKE_MR => run_on(request, |key| self.revoke_mr(key)),
            abi::CNUAS_CMD_MODIFY_MR => run(request, |change| self.modify_mr(&change)),
            abi::CNUAS_CMD_CREATE_KEY => run(request, |key| self.create_key(&key)),
            abi::CNUAS_CMD_TAKE_PAGE_FAULT => run(request, |()| self.take_page_fault()),
            abi::CNUAS_CMD_CREATE_CQ => run(request, |cq| self.create_cq(&cq)),
            abi::CNUAS_CMD_DESTROY_CQ => run_on(request, |cqn| self.destroy_cq(cqn)),
            abi::CNUAS_CMD_RESIZE_CQ => run(request, |change| self.resize_cq(&change)),
            abi::CNUAS_CMD_CREATE_QP => run(request, |qp| self.create_qp(&qp)),
            abi::CNUAS_CMD_DESTROY_QP => run_on(request, |qpn| self.destroy_qp(qpn)),
            abi::CNUAS_CMD_MODIFY_QP => run(request, |change| self.modify_qp(&change)),
            abi::CNUAS_CMD_QUERY_QP => run_on(request, |qpn| self.query_qp(qpn)),
            abi::CNUAS_CMD_CREATE_SRQ => run(request, |srq| self.create_srq(&srq)),
            abi::CNUAS_CMD_DESTROY_SRQ => run_on(request, |srqn| self.destroy_srq(srqn)),
            abi::CNUAS_CMD_MODIFY_SRQ => run(request, |limit| self.modify_srq(&limit)),
            abi::CNUAS_CMD_QUERY_SRQ => run_on(request, |srqn| self.query_srq(srqn)),
            abi::CNUAS_CMD_RESIZE_SRQ => run(request, |change| self.resize_srq(&change)),
            abi::CNUAS_CMD_CREATE_DM => run(request, |block| self.create_dm(&block)),
            abi::CNUAS_CMD_DESTROY_DM => run_on(request, |dm| self.guest.device_memory.destroy(dm)),
            abi::CNUAS_CMD_WRITE_DM => {
                run(request, |write| self.guest.device_memory.run_write(&write))
            }
            abi::CNUAS_CMD_READ_DM => {
                run(request, |range| self.guest.device_memory.run_read(&range))
            }
            abi::CNUAS_CMD_CREATE_FLOW => run(request, |flow| self.create_flow(&flow)),
            abi::CNUAS_CMD_DESTROY_FLOW => run_on(request, |flow| self.steering.remove_flow(flow)),
            abi::CNUAS_CMD_SET_RSS => self.run_set_rss(request),
            _ => Err(CommandError::Unsupported),
        }
    }
}
