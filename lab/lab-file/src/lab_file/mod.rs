// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Reads the lab file, which `docs/lab-file.md` describes. Without `--file`, the lab is planned
//! from a file of empty `[[guest]]` tables, so that all labs go through the same code.
//!
//! Every later release must give a file the same meaning, so keys may only be added.

mod adapters;
mod ambiguous;
#[cfg(test)]
mod fabric_tests;
mod gpus;
mod lab_wide;
mod resolve;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::Read;
use std::ops::Range;
use std::path::Path;

use anyhow::{anyhow, ensure, Context, Result};
use cnuas_diagnostics::{CompletionStatus, Errno, Fault, Number, Verb};
use cnuas_scenario::Pattern;
use cnuas_switch_settings::{
    AdapterProfile, DcqcnChange, EcnChange, EtsChange, FaultChange, ShapingChange, WatchdogChange,
};
use cnuas_switch_settings::{
    Amount, Chance, Delay, PartitionKey, Period, PortSettings, PrioritySet, Rate, Shaping, Text,
};
use fs_err as fs;
use serde::Deserialize;
use toml::Spanned;

use self::adapters::Adapters;
use crate::cnuaslink::LinkSettings;
use crate::gpu::{GpuCompat, GpuCount, GpuMemory};
use crate::names::{Name, PortName};
use crate::options::{AccelChoice, Cpus, LinkLayer, Memory, Options, Package};
use crate::plan::Plan;
use crate::ranges::{Ranged, RangedList};
use crate::startup::StartupList;

/// The newest format that this release reads.
pub const FORMAT: u32 = 1;
const MAX_BYTES: u64 = 1 << 20;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct FileTable {
    #[serde(rename = "format")]
    _format: Option<Text<u32>>,
    link: Option<Text<LinkLayer>>,
    adapters: Option<Adapters>,
    profile: Option<Text<AdapterProfile>>,
    cpus: Option<Text<Cpus>>,
    memory: Option<Text<Memory>>,
    gpus: Option<Text<GpuCount>>,
    gpu_memory: Option<Text<GpuMemory>>,
    gpu_compat: Option<Spanned<GpuCompat>>,
    packages: Vec<Text<Package>>,
    share: Option<Spanned<String>>,
    root: Option<Spanned<String>>,
    kernel: Option<Spanned<String>>,
    kernel_config: Option<Spanned<String>>,
    kernel_arguments: Option<Spanned<String>>,
    accel: Option<Text<AccelChoice>>,
    gdb: bool,
    guest_faults: bool,
    check: bool,
    no_driver: bool,
    virtio_link: bool,
    adapter_threads: bool,
    poll: bool,
    startup: StartupList,
    routing: Option<bool>,
    seed: Option<Text<u64>>,
    cable: Option<Spanned<Shaping>>,
    simulation: SimulationTable,
    manager: ManagerTable,
    switch: Vec<Spanned<SwitchTable>>,
    uplink: Vec<Spanned<UplinkTable>>,
    guest: Vec<Spanned<GuestTable>>,
    host: Vec<Spanned<HostTable>>,
    port: BTreeMap<Spanned<String>, PortSettings>,
    cnuaslink: BTreeMap<Spanned<String>, LinkSettings>,
    partition: Vec<Spanned<PartitionTable>>,
    workload: Vec<Spanned<WorkloadTable>>,
    event: Vec<Spanned<EventTable>>,
    inject: Vec<Spanned<InjectTable>>,
}

/// The key `format`, which is read first. A file of a newer format is then refused for its format,
/// and not for an unknown key.
#[derive(Deserialize)]
struct FormatKey {
    format: Option<Spanned<Text<u32>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ManagerTable {
    enabled: Option<bool>,
    priority: Option<Spanned<Text<u8>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct SwitchTable {
    name: Option<Spanned<Text<Ranged<Name>>>>,
    ports: Option<Spanned<Text<i64>>>,
    cnuaslink_ports: Option<Spanned<Text<i64>>>,
    manager: ManagerTable,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct UplinkTable {
    between: Spanned<Vec<Spanned<Text<Ranged<PortName>>>>>,
    link: Option<Text<LinkLayer>>,
    cables: Option<Spanned<Text<i64>>>,
    weight: Option<Spanned<Text<i64>>>,
    rate: Option<Text<Rate>>,
    delay: Option<Text<Delay>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct HostTable {
    name: Option<Spanned<Text<Ranged<Name>>>>,
    switch: Option<Spanned<Name>>,
    port: Option<Spanned<Text<i64>>>,
    link: Option<Text<LinkLayer>>,
    adapters: Option<Adapters>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WorkloadTable {
    name: Option<Spanned<Name>>,
    pattern: Text<Pattern>,
    hosts: Option<Spanned<RangedList<Name>>>,
    from: Option<Spanned<RangedList<Name>>>,
    to: Option<Spanned<RangedList<Name>>>,
    adapter: Option<Spanned<Text<i64>>>,
    size: Option<Amount>,
    sizes: Option<Spanned<String>>,
    load: Option<Spanned<Chance>>,
    start: Option<Period>,
    duration: Option<Spanned<Period>>,
    parallel: Option<Spanned<Text<i64>>>,
    rounds: Option<Spanned<Text<i64>>>,
    message: Option<Spanned<Amount>>,
    mtu: Option<Spanned<Amount>>,
    priority: Option<Spanned<Text<i64>>>,
    timeout: Option<Spanned<Text<i64>>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct EventTable {
    at: Period,
    port: Spanned<RangedList<PortName>>,
    fault: Option<FaultChange>,
    shaping: Option<ShapingChange>,
    pfc: Option<PrioritySet>,
    ets: Option<EtsChange>,
    ecn: Option<EcnChange>,
    dcqcn: Option<DcqcnChange>,
    watchdog: Option<WatchdogChange>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct InjectTable {
    guest: Spanned<RangedList<PortName>>,
    fault: Text<Fault>,
    verb: Option<Text<Verb>>,
    errno: Option<Text<Errno>>,
    status: Option<Text<CompletionStatus>>,
    nth: Option<Spanned<Text<i64>>>,
    after: Option<Amount>,
    qpn: Option<Text<Number>>,
    program: Option<String>,
    duration: Option<Period>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct SimulationTable {
    duration: Option<Spanned<Period>>,
    interval: Option<Spanned<Period>>,
    profile: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct GuestTable {
    name: Option<Spanned<Name>>,
    switch: Option<Spanned<Name>>,
    port: Option<Spanned<Text<i64>>>,
    link: Option<Text<LinkLayer>>,
    adapters: Option<Adapters>,
    profile: Option<Text<AdapterProfile>>,
    cpus: Option<Text<Cpus>>,
    memory: Option<Text<Memory>>,
    gpus: Option<Text<GpuCount>>,
    gpu_memory: Option<Text<GpuMemory>>,
    gpu_compat: Option<Spanned<GpuCompat>>,
    startup: StartupList,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PartitionTable {
    pkey: PartitionKey,
    #[serde(default)]
    full: Vec<Spanned<Name>>,
    #[serde(default)]
    limited: Vec<Spanned<Name>>,
}

/// An error or a warning, with the bytes of the file that it is about.
struct Diagnostic {
    span: Range<usize>,
    cause: String,
}

impl Diagnostic {
    fn at<T>(place: &Spanned<T>, cause: impl Display) -> Self {
        let (span, cause) = (place.span(), cause.to_string());
        Self { span, cause }
    }

    /// The message for the user: the line's number and the cause, and then the line itself.
    fn explain(&self, text: &str) -> String {
        let before = text.bytes().take(self.span.start);
        let index = before.filter(|&byte| byte == b'\n').count();
        let line = text.lines().nth(index).unwrap_or_default();
        // Text that is pasted from a web page may hold spaces that TOML refuses and nobody can see.
        let is_unseen = |&c: &char| !c.is_ascii() && c.is_whitespace() || c == '\u{200b}';
        let hint = line.chars().find(is_unseen).map_or(String::new(), |c| {
            format!("; U+{:04X} in this line is no plain space", u32::from(c))
        });
        let shown = line.trim().chars().filter(|c| !c.is_control());
        let line: String = shown.take(100).collect();
        format!("line {}: {}{hint}\n    {line}", index + 1, self.cause)
    }
}

impl From<toml::de::Error> for Diagnostic {
    fn from(error: toml::de::Error) -> Self {
        Self {
            span: error.span().unwrap_or_default(),
            cause: error.message().replace("unknown field", "unknown key"),
        }
    }
}

/// The lab that `options` ask for, with or without a file.
pub fn plan(options: &Options) -> Result<Plan> {
    let plan = match &options.file {
        Some(path) => parse_file(path, &read(path)?, options)?,
        None => {
            let guests = "[[guest]]\n".repeat(options.nodes.unwrap_or(2).into());
            parse(&guests, Path::new(""), options)?
        }
    };
    check_options(plan, options)
}

/// Like [`plan`], with `text` as the lab file. Its relative paths start at `folder`.
pub fn plan_text(text: &str, folder: &Path, options: &Options) -> Result<Plan> {
    check_options(parse(text, folder, options)?, options)
}

fn check_options(mut plan: Plan, options: &Options) -> Result<Plan> {
    let guests = plan.guests.len();
    ensure!(
        !plan.virtio_link || guests == 2,
        "--virtio-link joins exactly two guests, and the lab has {guests}"
    );
    options.gpu.check(plan.has_gpu())?;
    if options.gpu.gpu_memory.is_some() && !plan.has_gpu() {
        let warning = "--gpu-memory has no effect while no guest has a GPU; add --gpus 1";
        plan.warnings.push(warning.into());
    }
    plan.root.check_packages(&plan.packages)?;
    plan.kernel.check_config(plan.kernel_config.as_deref())?;
    Ok(plan)
}

/// Like [`parse`], for the `text` of the file at `path`. Each message names that file.
pub fn parse_file(path: &Path, text: &str, options: &Options) -> Result<Plan> {
    let plan = parse(text, path.parent().unwrap_or(Path::new("")), options);
    let in_file = |text: &dyn Display| format!("{}, {text}", path.display());
    let mut plan = plan.map_err(|cause| anyhow!(in_file(&cause)))?;
    plan.warnings = plan.warnings.iter().map(|it| in_file(it)).collect();
    Ok(plan)
}

/// Reads a lab file, or another text file that goes with one.
pub fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let mut file = fs::File::open(path)?.take(MAX_BYTES + 1);
    let (size, path) = (file.read_to_end(&mut bytes)?, path.display());
    ensure!(
        size as u64 <= MAX_BYTES,
        "{path} is over {} KiB, the limit for a lab's files",
        MAX_BYTES / 1024
    );
    String::from_utf8(bytes).with_context(|| format!("{path} must be saved as UTF-8"))
}

/// Plans the lab of the file `text`, whose relative paths start at `folder`.
pub fn parse(text: &str, folder: &Path, options: &Options) -> Result<Plan> {
    let (respelled, mut warnings) = ambiguous::respell(text);
    let mut attempt = || {
        let FormatKey { format } = toml::from_str(&respelled)?;
        if let Some(format) = format.filter(|it| !(1..=FORMAT).contains(&it.get_ref().0)) {
            let cause = format!("this release of cnuas reads only format {FORMAT}");
            return Err(Diagnostic::at(&format, cause));
        }
        resolve::plan(&toml::from_str(&respelled)?, folder, options, &mut warnings)
    };
    let plan = attempt().map_err(|error| anyhow!(error.explain(text)))?;
    warnings.sort_by_key(|warning| warning.span.start);
    let warnings = warnings
        .iter()
        .map(|warning| warning.explain(text))
        .collect();
    Ok(Plan { warnings, ..plan })
}
