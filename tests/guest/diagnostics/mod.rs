// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Compares InfiniBand's diagnostic tools with what the host knows of the subnet.

mod counters;
mod subnet;
mod topology;

use anyhow::{ensure, Result};
use cnuas_tests::{Guest, Lab};

use crate::checks::shows;
use crate::suite::{Setup, Suite};
use subnet::Subnet;

pub fn add(suite: &mut Suite) {
    suite.add(Setup::INFINIBAND, tools_agree_with_the_fabric);
    suite.add(Setup::INFINIBAND, bad_mads_get_a_status_or_are_counted);
    suite.add(
        Setup::INFINIBAND,
        slow::a_port_is_active_again_after_a_fault,
    );
    suite.add(
        Setup::INFINIBAND,
        slow::ibportstate_disables_and_resets_a_link,
    );
    let racks = Setup::File(4, "examples/two-racks-ib.toml");
    suite.add(racks, slow::tools_agree_across_two_switches);
}

/// Runs every tool in `vm-a`. All guests' ports must be active; any subnet manager will do.
pub fn tools_agree_with_the_fabric(lab: &Lab) -> Result<()> {
    let subnet = Subnet::of(lab)?;
    topology::check(lab, &subnet)?;
    counters::check(lab, &subnet)
}

fn bad_mads_get_a_status_or_are_counted(lab: &Lab) -> Result<()> {
    let subnet = Subnet::of(lab)?;
    let (a, b) = (subnet.guest(lab.a())?, subnet.guest(lab.b())?);
    let mut script = Script::default();
    for end in [subnet.peer(a)?, b.port(1)] {
        let (lid, port) = (end.node.lid, end.number);
        let send = format!(
            "TARGET={lid} /share/verbs bad_mads cnuas0 {}",
            lab.a().ipv4()
        );
        script.expect(
            format!("perfquery -x -R {lid} {port}; {send}; perfquery -x {lid} {port}"),
            ["VL15Dropped: 3 ", "QP1Dropped: 2 ", "PortRcvErrors: 0 "],
        );
    }
    script.run(lab.a()).map(drop)
}

mod slow {
    use super::*;

    pub fn tools_agree_across_two_switches(lab: &Lab) -> Result<()> {
        tools_agree_with_the_fabric(lab)?;
        bad_mads_get_a_status_or_are_counted(lab)
    }

    pub fn a_port_is_active_again_after_a_fault(lab: &Lab) -> Result<()> {
        let (a, lid) = (lab.a(), lab.a().lid()?);
        a.run("perfquery -R")?;
        lab.host().run("switch fault 0 --down")?;
        a.wait_until("ibstat | grep 'State: Down'")?;
        shows(&a.run("ibstat")?, &["Physical state: Polling"])?;
        lab.host().run("switch fault 0 --up")?;
        a.wait_for_infiniband()?;
        let mut script = Script::default();
        script.expect("ibstat", ["State: Active", &format!("Base lid: {lid} ")]);
        script.expect("perfquery", ["LinkDownedCounter: 1 "]);
        script.run(a).map(drop)
    }

    pub fn ibportstate_disables_and_resets_a_link(lab: &Lab) -> Result<()> {
        let subnet = Subnet::of(lab)?;
        let (a, b) = (lab.a(), lab.b());
        let end = subnet.peer(subnet.guest(b)?)?;
        let port = format!("{} {}", end.node.lid, end.number);
        b.run("perfquery -R")?;

        a.run(&format!("ibportstate {port} disable"))?;
        b.wait_for_port("state", "DOWN")?;
        shows(&a.run("iblinkinfo")?, &["Down/Disabled"])?;
        a.run(&format!("ibportstate {port} enable"))?;
        b.wait_for_infiniband()?;

        a.run(&format!("ibportstate {port} reset"))?;
        b.wait_for_port("counters/link_downed", "2")?;
        b.wait_for_infiniband()?;
        topology::check(lab, &subnet)
    }
}

/// Commands to run in a guest with a single `vm exec`, each with the phrases that it must print.
#[derive(Default)]
struct Script(Vec<(String, Vec<String>)>);

impl Script {
    /// Adds a command. A space in a phrase matches any white space, and also the row of dots that
    /// these tools print after a field's name.
    fn expect<P: ToString>(
        &mut self,
        command: impl ToString,
        phrases: impl IntoIterator<Item = P>,
    ) {
        let phrases = phrases.into_iter().map(|it| it.to_string()).collect();
        self.0.push((command.to_string(), phrases));
    }

    /// Runs the commands and checks their phrases. Returns each one's output, without the rows of
    /// dots.
    fn run(&self, guest: Guest) -> Result<Vec<String>> {
        let lines = self
            .0
            .iter()
            .map(|(it, _)| format!("{it}; printf 'end\\f'\n"));
        let output = guest.run(&lines.collect::<String>())?;
        let texts: Vec<_> = output.split_terminator('\x0c').map(without_dots).collect();
        ensure!(texts.len() == self.0.len(), "{output}");
        for (text, (command, phrases)) in texts.iter().zip(&self.0) {
            let phrases: Vec<_> = phrases.iter().map(String::as_str).collect();
            shows(text, &phrases).map_err(|error| error.context(command.clone()))?;
        }
        Ok(texts)
    }
}

fn without_dots(text: &str) -> String {
    let lines = text.lines().map(|line| match line.split_once("..") {
        Some((name, value)) => format!("{name} {}\n", value.trim_start_matches('.')),
        None => format!("{line}\n"),
    });
    lines.collect()
}
