// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A guest with a GPU, and the smallest driver for it. The fuzz target uses this file too.

use std::cell::{Cell, RefCell};
use std::mem::offset_of;
use std::rc::Rc;
use std::time::Duration;

use cnuas_gpu::{Gpu, GpuSpec};
use cnuas_pci::bus::{Bus, BusError, BusResult};
use cnuas_pci::Function;
use cnuas_uapi::abi::*;
use cnuas_uapi::ring::control;
use cnuas_uapi::Plain;
use cnuasgpu_uapi::abi::*;
use zerocopy::{FromZeros, IntoBytes};

pub const MEMORY: u64 = 64 << 20;
pub const PAGE: u64 = 4096;
pub const ENTRIES: u32 = 8;
pub const COMMANDS: u64 = 0x1_0000;
/// The rings of stream N are the two pages from `RINGS + 2 * N * PAGE`.
pub const RINGS: u64 = 0x2_0000;
/// From here on, RAM is free for data.
pub const DATA: u64 = 0x4_0000;
pub const RAM: u64 = 0x40_0000;

/// Flat RAM. Clones share everything.
#[derive(Clone)]
pub struct Machine {
    pub ram: Rc<RefCell<Vec<u8>>>,
    pub interrupts: Rc<RefCell<Vec<u16>>>,
    /// How many payload writes the machine claims to have pending.
    pub pending: Rc<Cell<usize>>,
}

impl Machine {
    fn access(&self, address: u64, length: usize, copy: impl FnOnce(&mut [u8])) -> BusResult {
        let mut ram = self.ram.borrow_mut();
        let rest = ram.get_mut(address as usize..).ok_or(BusError)?;
        rest.get_mut(..length).map(copy).ok_or(BusError)
    }

    pub fn peek<T: Plain>(&self, address: u64) -> T {
        let mut value = T::new_zeroed();
        self.read(address, value.as_mut_bytes()).unwrap();
        value
    }
}

impl Bus for Machine {
    fn read(&self, address: u64, data: &mut [u8]) -> BusResult {
        self.access(address, data.len(), |ram| data.copy_from_slice(ram))
    }

    fn write(&self, address: u64, data: &[u8]) -> BusResult {
        self.access(address, data.len(), |ram| ram.copy_from_slice(data))
    }

    fn pending_writes(&self) -> usize {
        self.pending.get()
    }

    fn load(&self, address: u64) -> BusResult<u32> {
        let mut word = 0u32;
        self.read(address, word.as_mut_bytes()).map(|()| word)
    }

    fn store(&self, address: u64, value: u32) -> BusResult {
        self.write(address, value.as_bytes())
    }

    fn interrupt(&self, vector: u16) {
        self.interrupts.borrow_mut().push(vector);
    }
}

pub fn work(operation: u32, kernel: u32, arguments: impl Plain) -> cnuasgpu_work {
    let mut work = cnuasgpu_work::new_zeroed();
    (work.operation, work.kernel) = (operation, kernel);
    arguments.write_to_prefix(&mut work.arguments).unwrap();
    work
}

pub fn copy(destination: u64, source: u64, length: u64) -> cnuasgpu_work {
    work(CNUASGPU_OP_COPY, 0, [destination, source, length])
}

pub fn fill(destination: u64, length: u64, pattern: u32) -> cnuasgpu_work {
    work(CNUASGPU_OP_FILL, 0, [destination, length, pattern.into()])
}

pub fn export(address: u64, length: u64, key: u64, flags: u32) -> cnuasgpu_work {
    work(
        CNUASGPU_OP_LINK_EXPORT,
        0,
        [address, length, key, flags.into()],
    )
}

/// A write to, or a read from, the start of the export `key` of the GPU `peer`.
pub fn link_copy(operation: u32, address: u64, length: u64, key: u64, peer: u32) -> cnuasgpu_work {
    work(operation, 0, [address, length, key, 0, peer.into()])
}

pub struct Driver {
    pub gpu: Gpu<Machine>,
    pub machine: Machine,
    pub now: Duration,
    submitted: u32,
    last_number: u32,
}

impl Driver {
    /// A GPU with contexts 0 and 1. Streams 0 and 2 are the first's, and stream 1 the second's.
    pub fn new() -> Self {
        Self::with_id(7)
    }

    pub fn with_id(gpu_id: u32) -> Self {
        let machine = Machine {
            ram: Rc::new(RefCell::new(vec![0; RAM as usize])),
            interrupts: Rc::default(),
            pending: Rc::default(),
        };
        let spec = GpuSpec {
            gpu_id,
            memory_size: MEMORY,
        };
        let mut driver = Self {
            gpu: Gpu::new(machine.clone(), spec).unwrap(),
            machine,
            now: Duration::ZERO,
            submitted: 0,
            last_number: 0,
        };
        driver.gpu.write_config(4, &[0b110]);
        driver.write_register(CNUAS_REG_COMMAND_LOW, COMMANDS as u32);
        for context in 0..2 {
            let (pid, name) = (100 + context, *b"program\0\0\0\0\0\0\0\0\0");
            let request = cnuasgpu_create_context { context, pid, name };
            driver.must::<()>(CNUASGPU_CMD_CREATE_CONTEXT, request);
        }
        for stream in 0..3 {
            let work = RINGS + 2 * u64::from(stream) * PAGE;
            let request = cnuasgpu_create_stream {
                stream,
                context: stream % 2,
                work_list: driver.load_pages(&[work]),
                completion_list: driver.load_pages(&[work + PAGE]),
                entries: ENTRIES,
                reserved: 0,
            };
            driver.must::<()>(CNUASGPU_CMD_CREATE_STREAM, request);
        }
        driver
    }

    pub fn write_register(&mut self, register: u32, value: u32) {
        self.gpu.write_bar(0, register.into(), value.as_bytes());
    }

    pub fn read_register(&mut self, register: u32) -> u32 {
        let mut value = 0u32;
        self.gpu.read_bar(0, register.into(), value.as_mut_bytes());
        value
    }

    /// Gives the GPU one turn, a millisecond later.
    pub fn turn(&mut self) {
        self.now += Duration::from_millis(1);
        self.gpu.service(self.now);
    }

    /// Runs the GPU and its kernels until it is idle, or for `turns`.
    pub fn run_for(&mut self, turns: usize) {
        for _ in 0..turns {
            self.turn();
            match self.gpu.take_job() {
                Some(job) => self.finish(job),
                None if self.gpu.has_work() => {}
                None => return,
            }
        }
    }

    pub fn finish(&mut self, mut job: cnuas_gpu::Job) {
        job.run();
        self.gpu.finish_job(job, self.now);
    }

    /// Submits a command, and gives the GPU a turn.
    pub fn submit(&mut self, opcode: u32, request: &[u8]) {
        self.submitted += 1;
        let header = [
            self.submitted,
            opcode,
            request.len() as u32,
            CNUAS_MAX_REPLY,
        ];
        let place = COMMANDS + offset_of!(cnuas_command_queue, request) as u64;
        self.machine.write(place, request).unwrap();
        self.machine.write(COMMANDS, header.as_bytes()).unwrap();
        self.write_register(CNUAS_REG_COMMAND_DOORBELL, 0);
        self.turn();
    }

    /// The status of the last command, once it has completed.
    pub fn status(&self) -> Option<u32> {
        let place = COMMANDS + offset_of!(cnuas_command_queue, completed) as u64;
        let [completed, status]: [u32; 2] = self.machine.peek(place);
        (completed == self.submitted).then_some(status)
    }

    /// Runs a command, and returns its reply or the status with which it was refused.
    pub fn command<R: Plain>(&mut self, opcode: u32, request: impl Plain) -> Result<R, u32> {
        self.submit(opcode, request.as_bytes());
        match self.status().unwrap() {
            CNUAS_STATUS_OK => Ok(self.reply()),
            status => Err(status),
        }
    }

    #[track_caller]
    pub fn must<R: Plain>(&mut self, opcode: u32, request: impl Plain) -> R {
        self.command(opcode, request).unwrap()
    }

    fn reply<R: Plain>(&self) -> R {
        let place = COMMANDS + offset_of!(cnuas_command_queue, reply) as u64;
        self.machine.peek(place)
    }

    pub fn load_pages(&mut self, pages: &[u64]) -> u32 {
        let header = [0, 12, pages.len() as u32, 0];
        let request = [header.as_bytes(), pages.as_bytes()].concat();
        self.submit(CNUAS_CMD_LOAD_PAGES, &request);
        assert_eq!(self.status(), Some(CNUAS_STATUS_OK));
        self.reply()
    }

    /// A mapping with a new number, to be completed by the caller.
    pub fn mapping(&mut self, context: u32, address: u64, length: u64) -> cnuasgpu_create_mapping {
        self.last_number += 1;
        cnuasgpu_create_mapping {
            mapping: self.last_number,
            context,
            kind: CNUASGPU_MAPPING_BUFFER,
            memory: self.last_number,
            address,
            length,
            flags: CNUASGPU_MAP_WRITE,
            ..Default::default()
        }
    }

    /// Puts a new buffer at `address`. Returns the number of both the buffer and the mapping, and
    /// the buffer's offset in the BAR.
    pub fn allocate(&mut self, context: u32, address: u64, length: u64) -> (u32, u64) {
        let mapping = self.mapping(context, address, length);
        let offset = self.must(CNUASGPU_CMD_CREATE_BUFFER, [mapping.memory.into(), length]);
        self.must::<()>(CNUASGPU_CMD_CREATE_MAPPING, mapping);
        (mapping.mapping, offset)
    }

    /// Puts `pages` of RAM at `address`, and returns the mapping's number.
    pub fn map_host(&mut self, context: u32, address: u64, pages: &[u64], flags: u32) -> u32 {
        let mapping = cnuasgpu_create_mapping {
            kind: CNUASGPU_MAPPING_HOST,
            memory: self.load_pages(pages),
            flags,
            ..self.mapping(context, address, pages.len() as u64 * PAGE)
        };
        self.must::<()>(CNUASGPU_CMD_CREATE_MAPPING, mapping);
        mapping.mapping
    }

    /// Reads the GPU's memory through its BAR.
    pub fn device_bytes(&mut self, offset: u64, length: u64) -> Vec<u8> {
        let mut bytes = vec![0; length as usize];
        self.gpu.read_bar(cnuas_gpu::MEMORY_BAR, offset, &mut bytes);
        bytes
    }

    /// Queues an entry, and rings the doorbell.
    pub fn post(&mut self, stream: u32, work: &cnuasgpu_work) {
        let ring = RINGS + 2 * u64::from(stream) * PAGE;
        let index: u32 = self.machine.peek(ring);
        let slot = control::SIZE + (index % ENTRIES) as usize * size_of_val(work);
        self.machine
            .write(ring + slot as u64, work.as_bytes())
            .unwrap();
        self.machine.store(ring, index.wrapping_add(1)).unwrap();
        self.write_register(CNUASGPU_REG_STREAM_DOORBELL, stream);
    }

    /// Takes a stream's next completion.
    pub fn poll(&self, stream: u32) -> Option<cnuasgpu_completion> {
        let ring = RINGS + (2 * u64::from(stream) + 1) * PAGE;
        let index: u32 = self.machine.peek(ring);
        (index
            != self
                .machine
                .peek::<u32>(ring + control::DEVICE_INDEX as u64))
        .then(|| {
            self.machine.store(ring, index.wrapping_add(1)).unwrap();
            let slot = (index % ENTRIES) as usize * size_of::<cnuasgpu_completion>();
            self.machine.peek(ring + (control::SIZE + slot) as u64)
        })
    }

    /// Carries out an entry, and returns its status and its value.
    #[track_caller]
    pub fn run(&mut self, stream: u32, work: &cnuasgpu_work) -> (u32, u64) {
        self.post(stream, work);
        self.run_for(1000);
        let completion = self.poll(stream).unwrap();
        (completion.status, completion.value)
    }
}
