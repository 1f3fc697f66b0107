// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Commands and registers: the kernel of host 0 does what it likes with its adapter.
//!
//! Each command must get an answer, and the other hosts must come to no harm. A reset must end all
//! access to the guest's memory, and leave an adapter that works.

mod seeds;

use std::mem::offset_of;
use std::time::Duration;

use cnuas_nic::{Bus, CONFIG_SIZE};
use cnuas_simulation::driver::Driver;
use cnuas_simulation::machine::PAGE;
use cnuas_uapi::abi::*;
use zerocopy::IntoBytes;

pub use self::seeds::seeds;
use crate::input::{steps, Step};
use crate::lab::{valid_receive, Lab, MemoryGuard};
use crate::RequestCounts;

const PCI_COMMAND: u64 = 4;
const MEMORY_AND_BUS_MASTER: [u8; 2] = [0b110, 0];
const SPARE_PAGES: usize = 16;

#[derive(Clone, Copy)]
enum Action {
    Command,
    /// Reads and then writes a BAR.
    Register,
    Configure,
    /// Writes the guest's memory, where its rings and tables are.
    Poke,
    /// Posts to the queue pair that is there from the start, which is privileged.
    Send,
    /// The user on host 1 posts a valid request.
    Hear,
    Wait,
}
use Action::*;

pub fn run(input: &[u8]) -> RequestCounts {
    let (scene, steps) = steps(input);
    let mut kernel = Kernel::new(scene, input);
    let guard = kernel.lab.users[1].guard(&kernel.lab.fabric);
    steps.for_each(|step| kernel.act(step));
    let counts = kernel.counts;

    kernel.driver().write_register(CNUAS_REG_RESET, 1);
    let fence = MemoryGuard::new(&kernel.driver().machine, |_| false);
    kernel.act(Step(&[Hear as u8, 0]));
    kernel.act(Step(&[Wait as u8, 20]));
    fence.check();
    let status = kernel.command(CNUAS_CMD_QUERY_DEVICE, 0, &[]);
    assert_eq!(
        status, CNUAS_STATUS_OK,
        "a reset has not mended the adapter"
    );

    kernel.lab.check_user(1, &guard);
    kernel.lab.bystander.check(&mut kernel.lab.fabric);
    counts
}

struct Kernel {
    lab: Lab,
    command_queue: u64,
    /// The first of some pages that nothing uses yet.
    spare: u64,
    counts: RequestCounts,
}

impl Kernel {
    fn new(scene: Step, input: &[u8]) -> Self {
        let mut lab = Lab::new(scene, CNUAS_QP_PRIVILEGED, input);
        lab.users[0].has_sound_rings = false;
        for user in &mut lab.users {
            (0..2).for_each(|_| user.receive(&mut lab.fabric, Step(&valid_receive())));
        }
        let machine = &lab.fabric.host(0).driver.machine;
        Self {
            command_queue: machine.allocate(size_of::<cnuas_command_queue>()),
            spare: machine.allocate(SPARE_PAGES * PAGE),
            lab,
            counts: RequestCounts::default(),
        }
    }

    fn driver(&mut self) -> &mut Driver {
        &mut self.lab.fabric.host_mut(0).driver
    }

    fn act(&mut self, mut step: Step) {
        match step.choose(&[Command, Register, Configure, Poke, Send, Hear, Wait]) {
            Command => {
                let (opcode, reply_length) = (step.take::<u8>(), step.take::<u16>());
                let status = self.command(opcode.into(), reply_length.into(), step.0);
                self.counts.count(status == CNUAS_STATUS_OK);
            }
            Register => {
                let (bar, offset) = (step.choose(&[0, 2]), step.take::<u32>().into());
                let nic = &mut self.driver().nic;
                nic.read_bar(bar, offset, &mut step.0.to_vec());
                nic.write_bar(bar, offset, step.0);
            }
            Configure => {
                let offset = (usize::from(step.take::<u16>()) % CONFIG_SIZE) as u64;
                let nic = &mut self.driver().nic;
                nic.read_config(offset, &mut step.0.to_vec());
                nic.write_config(offset, step.0);
            }
            Poke => {
                let address = step.take::<u32>().into();
                let _ = self.driver().machine.write(address, step.0);
            }
            Send => self.lab.users[0].send(&mut self.lab.fabric, step),
            Hear => {
                let requests = self.lab.valid_requests(1);
                if let Some(request) = requests.get(usize::from(step.take::<u8>())) {
                    self.lab.users[1].send(&mut self.lab.fabric, Step(request));
                }
            }
            Wait => self.lab.fabric.stall(step.duration()),
        }
        // A kernel may keep its adapter busy for as long as it likes.
        let fabric = &mut self.lab.fabric;
        fabric.run_until(Duration::from_micros(100), |it| !it.has_work());
        self.lab.users[1].poll(fabric);
    }

    /// Runs a command, and returns its status. Earlier steps may have done anything to the queue.
    fn command(&mut self, opcode: u32, reply_length: u32, request: &[u8]) -> u32 {
        let (queue, driver) = (self.command_queue, self.driver());
        let (bus, at) = (driver.machine.clone(), |field| queue + field as u64);
        driver.nic.write_config(PCI_COMMAND, &MEMORY_AND_BUS_MASTER);
        driver.write_register(CNUAS_REG_COMMAND_LOW, queue as u32);
        driver.write_register(CNUAS_REG_COMMAND_HIGH, 0);
        driver.nic.service(driver.now);

        let header = [1, opcode, request.len() as u32, reply_length];
        let request = &request[..request.len().min(CNUAS_MAX_REQUEST as usize)];
        for (field, bytes) in [
            (
                offset_of!(cnuas_command_queue, submitted),
                header.as_bytes(),
            ),
            (offset_of!(cnuas_command_queue, completed), &[0; 4]),
            (offset_of!(cnuas_command_queue, request), request),
        ] {
            bus.write(at(field), bytes).unwrap();
        }
        bus.take_interrupts();
        driver.write_register(CNUAS_REG_COMMAND_DOORBELL, 0);
        driver.nic.service(driver.now);
        // A ring may overlap the command queue and overwrite the answer. So look for the interrupt
        // instead.
        let vectors = bus.take_interrupts();
        let is_answered = vectors.contains(&(CNUAS_VECTOR_COMMAND as u16));
        assert!(is_answered, "command {opcode:#x} has no answer");
        let status = offset_of!(cnuas_command_queue, status);
        bus.load(at(status)).unwrap()
    }
}
