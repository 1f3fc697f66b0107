// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Traffic that needs no preparation: guests send to guests with perftest, and simulated hosts to
//! simulated hosts.

use std::hash::{BuildHasher, RandomState};
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

use clap::{Args, ValueEnum};
use cnuas_guest_init::diagnosis::printable;
use cnuas_switch_settings::Period;

use crate::error::WithKind;
use crate::{
    command_job, CancelToken, ErrorKind, Guest, Lab, Name, Plan, Progress, ProgressSink, Result,
};

/// The queue pairs of each flow of a permutation. With several, a flow uses several equal paths.
const PERMUTATION_QUEUE_PAIRS: usize = 8;
/// The time between two attempts to start a flow.
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// How often a sender tries to reach a receiver that is not listening yet.
const CONNECTION_ATTEMPTS: u32 = 40;

/// The options of `workload run`.
#[derive(Args)]
pub struct TrafficOptions {
    /// Who sends to whom
    #[arg(ignore_case = true, default_value = "incast")]
    pattern: TrafficPattern,
    /// The guest or simulated host that receives an incast [default: the first of each kind]
    #[arg(long, value_name = "NAME")]
    to: Option<Name>,
    /// Stop after this long, like 10s
    #[arg(long, value_name = "TIME")]
    duration: Option<Period>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum TrafficPattern {
    /// All send to one
    Incast,
    /// Each sends to the one that is half the lab further on
    Permutation,
}

/// One adapter's traffic to another.
#[derive(Debug, PartialEq)]
struct Flow {
    /// The sender and the receiver, as indices of [`Plan::machines`].
    machines: [usize; 2],
    /// The index of the adapter, at both ends.
    rail: usize,
}

impl TrafficOptions {
    /// Fails unless the lab of `plan` can carry this traffic.
    pub fn check(&self, plan: &Plan) -> Result<()> {
        self.flows(plan).map(drop)
    }

    fn queue_pairs(&self) -> usize {
        match self.pattern {
            TrafficPattern::Incast => 1,
            TrafficPattern::Permutation => PERMUTATION_QUEUE_PAIRS,
        }
    }

    /// The flows among the guests, and those among the simulated hosts.
    fn flows(&self, plan: &Plan) -> Result<[Vec<Flow>; 2]> {
        let machines = Vec::from_iter(plan.machines());
        if let Some(name) = &self.to {
            ensure!(
                self.pattern == TrafficPattern::Incast,
                InvalidInput,
                "only an incast goes to one receiver"
            );
            plan.ports_of(name).with_kind(ErrorKind::NotFound)?;
        }
        let chosen = machines
            .iter()
            .position(|it| Some(it.0) == self.to.as_ref());
        let rails = |index: usize| machines.get(index).map_or(0, |it| it.1.len());
        let flows = [0..plan.guests.len(), plan.guests.len()..machines.len()].map(|group| {
            let receiver = |sender: usize| match self.pattern {
                TrafficPattern::Incast => chosen.unwrap_or(group.start),
                TrafficPattern::Permutation => {
                    group.start + (sender - group.start + group.len() / 2) % group.len()
                }
            };
            let pairs = group.clone().map(|sender| [sender, receiver(sender)]);
            let pairs = pairs.filter(|[from, to]| from != to && group.contains(to));
            let on_each_rail = |machines @ [from, to]: [usize; 2]| {
                (0..rails(from).min(rails(to))).map(move |rail| Flow { machines, rail })
            };
            Vec::from_iter(pairs.flat_map(on_each_rail))
        });
        ensure!(
            flows.iter().any(|it| !it.is_empty()),
            Conflict,
            "guests send to guests and simulated hosts to simulated hosts, so this needs two of a kind"
        );
        Ok(flows)
    }
}

impl Lab {
    /// Sends traffic until `stop` is cancelled, or the options' duration is over. A guest's flow that
    /// fails is started again, with a warning to `progress`.
    pub fn run_traffic(
        &self,
        options: &TrafficOptions,
        stop: &CancelToken,
        progress: ProgressSink,
    ) -> Result<()> {
        let (plan, id, fabric) = (self.plan()?, self.id()?, self.fabric()?);
        let [of_guests, of_hosts] = options.flows(&plan)?;
        if !of_hosts.is_empty() {
            let endpoints = of_hosts.iter().filter_map(|flow| flow.endpoints(&plan));
            let flows = endpoints.flat_map(|pair| std::iter::repeat_n(pair, options.queue_pairs()));
            fabric.daemon()?.start_flows(flows.collect())?;
        }

        let (end, (news, received)) = (CancelToken::default(), mpsc::channel());
        // Two runs at once most likely get different TCP ports.
        let first_port = 20_000 + RandomState::new().hash_one(()) % 40 * 256;
        let stop = options
            .duration
            .map_or(stop.clone(), |it| stop.with_timeout(it.get()));
        let outcome = thread::scope(|scope| {
            let start_flow = |(port, flow)| {
                let perftest = Perftest::new(self, flow, port, options.queue_pairs())?;
                let (end, news) = (&end, news.clone());
                thread::Builder::new()
                    .spawn_scoped(scope, move || perftest.keep_running(end, &news))?;
                Ok(())
            };
            let outcome = (first_port..)
                .zip(&of_guests)
                .try_for_each(start_flow)
                .and_then(|()| {
                    while stop.check().is_ok() && self.id().is_ok_and(|it| it == id) {
                        if let Ok(news) = received.recv_timeout(RETRY_PAUSE) {
                            progress(Progress::Warning(news?));
                        }
                    }
                    Ok(())
                });
            end.cancel();
            outcome
        });
        if !of_hosts.is_empty() && self.id().is_ok_and(|it| it == id) {
            fabric.stop_workloads()?;
        }
        outcome
    }
}

impl Flow {
    /// The indices of the flow's two adapters among the topology's endpoints.
    fn endpoints(&self, plan: &Plan) -> Option<[usize; 2]> {
        let [from, to] = self.machines.map(|machine| {
            let port = plan.machines().nth(machine)?.1.get(self.rail)?;
            plan.scenario
                .topology
                .endpoints
                .iter()
                .position(|it| it.port == *port)
        });
        Some([from?, to?])
    }
}

/// A flow between two guests.
struct Perftest {
    sender: Guest,
    receiver: Guest,
    /// The command of both ends, without its device. The sender's also names the receiver.
    command: String,
    rail: usize,
}

impl Perftest {
    fn new(lab: &Lab, flow: &Flow, port: u64, queue_pairs: usize) -> Result<Self> {
        let guests = lab.guests();
        let [Some(sender), Some(receiver)] = flow.machines.map(|index| guests.get(index).cloned())
        else {
            bail!(Conflict, "lab {} was taken down", lab.name());
        };
        // With sends, both ends can sleep on their completion channels. perftest's writes would have
        // each sender spin on a core of the host.
        let command = format!(
            "ib_send_bw --events --CPU-freq --noPeak --iters=100000000 --size=262144 --tx-depth=4 \
             --rx-depth=32 --qp={queue_pairs} --port={port}"
        );
        Ok(Self {
            sender,
            receiver,
            command,
            rail: flow.rail,
        })
    }

    fn command_of(&self, guest: &Guest) -> String {
        let prefix = guest.plan().profile.device_prefix();
        format!("{} --ib-dev={prefix}{}", self.command, self.rail)
    }

    /// Sends `news` each new cause of a failure, or an error if the flow can never run.
    fn keep_running(&self, end: &CancelToken, news: &Sender<Result<String>>) {
        let mut last_cause = String::new();
        while end.check().is_ok() {
            let cause = match self.run(end) {
                Err(error) if error.kind() == ErrorKind::Installation => {
                    return drop(news.send(Err(error)))
                }
                Err(error) => format!("{error:#}"),
                Ok(complaint) => complaint,
            };
            let cause = cause
                .lines()
                .map(str::trim)
                .find(|it| !it.is_empty())
                .unwrap_or("it has ended");
            if cause != last_cause {
                let (from, to) = (self.sender.name(), self.receiver.name());
                let _ = news.send(Ok(format!(
                    "the flow from {from} to {to} starts again: {}",
                    printable(cause)
                )));
                last_cause = cause.into();
            }
            pause(end);
        }
    }

    /// Runs both ends until the sender ends, and returns its standard error.
    fn run(&self, end: &CancelToken) -> Result<String> {
        let [sending, receiving] = [&self.sender, &self.receiver].map(|it| self.command_of(it));
        let _receiver = self
            .receiver
            .start_job(command_job(receiving.split(' '))?, end)?;
        let mut complaint = String::new();
        for _ in 0..CONNECTION_ATTEMPTS {
            let outcome = self.sender.run(
                sending.split(' ').chain([self.receiver.name().as_ref()]),
                end,
            )?;
            ensure!(
                outcome.status != 127,
                Installation,
                "the guests' root lacks perftest's ib_send_bw"
            );
            complaint = String::from_utf8_lossy(&outcome.stderr).into_owned();
            if !complaint.contains("Couldn't connect") {
                break;
            }
            pause(end);
        }
        Ok(complaint)
    }
}

fn pause(end: &CancelToken) {
    let _ = end.wait_until(RETRY_PAUSE, || Ok(false));
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use cnuas_lab_file::lab_file;

    use super::*;
    use crate::Options;

    fn pairs(
        pattern: TrafficPattern,
        to: Option<&str>,
        file: &str,
    ) -> Result<[Vec<[usize; 2]>; 2]> {
        let plan = lab_file::parse(file, Path::new(""), &Options::default()).unwrap();
        let options = TrafficOptions {
            pattern,
            to: to.map(|it| it.parse().unwrap()),
            duration: None,
        };
        let endpoints = |flows: Vec<Flow>| {
            flows
                .iter()
                .map(|it| it.endpoints(&plan).unwrap())
                .collect()
        };
        Ok(options.flows(&plan)?.map(endpoints))
    }

    const MIXED: &str = "[[guest]]\n[[guest]]\n[[host]]\nname = 'h[1-4]'";

    #[test]
    fn each_kind_of_machine_sends_to_its_own_kind() {
        let incast = pairs(TrafficPattern::Incast, None, MIXED).unwrap();
        assert_eq!(incast, [vec![[1, 0]], vec![[3, 2], [4, 2], [5, 2]]]);
        let permutation = pairs(TrafficPattern::Permutation, None, MIXED).unwrap();
        assert_eq!(
            permutation,
            [vec![[0, 1], [1, 0]], vec![[2, 4], [3, 5], [4, 2], [5, 3]]]
        );
        let chosen = pairs(TrafficPattern::Incast, Some("h4"), MIXED).unwrap();
        assert_eq!(chosen, [vec![], vec![[2, 5], [3, 5], [4, 5]]]);
    }

    #[test]
    fn each_rail_has_its_own_flow() {
        let flows = pairs(
            TrafficPattern::Incast,
            None,
            "adapters = 2\n[[guest]]\n[[guest]]",
        )
        .unwrap();
        assert_eq!(flows, [vec![[2, 0], [3, 1]], vec![]]);
    }

    #[test]
    fn a_lone_machine_of_each_kind_is_refused() {
        let error = pairs(TrafficPattern::Incast, None, "[[guest]]\n[[host]]").unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Conflict);
    }
}
