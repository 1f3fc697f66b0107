// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The command agent: runs the jobs that the host sends, and carries their streams.
//!
//! One thread serves all jobs of a connection. It blocks only in `poll` and in writes to the host.
//! Those writes cannot block for long, because the relay always reads.
//!
//! Another guest's `ssh` can take the host's place. It has a connection of its own for its one job.

mod calls;
mod launcher;
pub mod login;
mod running;
mod sessions;

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;

use anyhow::Result;
use rustix::event::{poll, PollFd, PollFlags};
use rustix::io::retry_on_intr;

use crate::protocol::{Channel, Decoder, Message, Reply, Request, CALL_CHANNEL, PING_CHANNEL};
use calls::Calls;
pub use launcher::JobLauncher;
use running::{Process, RunningJob};

/// Serves one connection until it ends, and then ends the jobs that came through it.
///
/// The calls of programs that connect to `callers`, which must not block, go over this connection.
pub fn serve(
    host: impl Read + Write + AsFd,
    launcher: &JobLauncher,
    callers: Option<&UnixListener>,
) -> Result<()> {
    let mut agent = Agent {
        host,
        launcher,
        decoder: Decoder::default(),
        jobs: BTreeMap::new(),
        abandoned: Vec::new(),
        calls: Calls::new(callers),
    };
    let result = loop {
        if let Err(error) = agent.step() {
            break Err(error);
        }
    };
    let jobs = std::mem::take(&mut agent.jobs);
    agent.abandon(jobs.into_values());
    agent.abandoned.iter_mut().for_each(Process::wait);
    result
}

struct Agent<'a, S> {
    host: S,
    launcher: &'a JobLauncher,
    decoder: Decoder,
    jobs: BTreeMap<Channel, RunningJob>,
    /// The processes of jobs whose clients have gone, until they are reaped.
    abandoned: Vec<Process>,
    calls: Calls<'a>,
}

impl<S: Read + Write + AsFd> Agent<'_, S> {
    /// Waits until there is something to do, and does it.
    fn step(&mut self) -> Result<()> {
        let mut fds = vec![PollFd::new(&self.host, PollFlags::IN)];
        let mut owners = Vec::new();
        for (&channel, job) in &self.jobs {
            for (event, fd) in job.awaited() {
                owners.push((channel, event));
                fds.push(fd);
            }
        }
        fds.extend(self.abandoned.iter().filter_map(Process::awaited));
        let callers_index = fds.len();
        fds.extend(self.calls.awaited());
        retry_on_intr(|| poll(&mut fds, None))?;
        let call_events = fds.drain(callers_index..).next().map(|fd| fd.revents());
        let mut ready = fds.iter().map(|fd| !fd.revents().is_empty());
        let host_has_spoken = ready.next() == Some(true);
        let events: Vec<_> = owners
            .into_iter()
            .zip(&mut ready)
            .filter(|it| it.1)
            .collect();
        if ready.any(|has_ended| has_ended) {
            self.abandoned
                .retain_mut(|process| process.status().is_none());
        }

        for ((channel, event), _) in events {
            self.update(channel, |job, replies| job.handle(event, replies))?;
        }
        if let Some(events) = call_events.filter(|it| !it.is_empty())
            && let Some(call) = self.calls.advance(events)
        {
            self.host.write_all(&call.frame(CALL_CHANNEL))?;
        }
        if host_has_spoken {
            self.take_requests()?;
        }
        Ok(())
    }

    fn take_requests(&mut self) -> Result<()> {
        self.decoder.read_from(&mut self.host)?;
        let mut closed = Vec::new();
        let mut take_all = || {
            while let Some((channel, request)) = self.decoder.take()? {
                match request {
                    Request::Ping => self.host.write_all(&Reply::Pong.frame(channel))?,
                    Request::Run(job) => match RunningJob::start(&job, self.launcher) {
                        Ok(running) => {
                            closed.extend(self.jobs.insert(channel, running));
                            // A slow guest can take minutes to start hundreds of jobs, and the
                            // host's pings wait behind them. So each start gives a sign of life.
                            self.host.write_all(&Reply::Pong.frame(PING_CHANNEL))?;
                        }
                        Err(error) => {
                            let reply = Reply::Failed(format!("cannot start a process: {error}"));
                            self.host.write_all(&reply.frame(channel))?;
                        }
                    },
                    Request::Close => closed.extend(self.jobs.remove(&channel)),
                    Request::Answer(_) => self.calls.answer(&request),
                    other => self.update(channel, |job, replies| job.obey(other, replies))?,
                }
            }
            Ok(())
        };
        let result = take_all();
        self.abandon(closed);
        result
    }

    /// Calls `work` on the channel's job, unless the job has ended, and sends the replies.
    fn update(
        &mut self,
        channel: Channel,
        work: impl FnOnce(&mut RunningJob, &mut Vec<Reply>),
    ) -> Result<()> {
        let Some(job) = self.jobs.get_mut(&channel) else {
            return Ok(());
        };
        let mut replies = Vec::new();
        work(job, &mut replies);
        if let Some(status) = job.finish(&mut replies) {
            replies.push(Reply::Exit(status));
            self.jobs.remove(&channel);
        }
        let frames: Vec<_> = replies.iter().map(|reply| reply.frame(channel)).collect();
        Ok(self.host.write_all(&frames.concat())?)
    }

    /// Ends jobs whose clients have gone. Taking them together needs only one search of /proc.
    fn abandon(&mut self, jobs: impl IntoIterator<Item = RunningJob>) {
        let mut jobs: Vec<_> = jobs.into_iter().collect();
        sessions::kill(&jobs.iter_mut().filter_map(RunningJob::stop).collect());
        let processes = jobs.into_iter().map(RunningJob::into_process);
        self.abandoned
            .extend(processes.filter(|it| it.awaited().is_some()));
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;
    use std::process::Command;
    use std::thread;

    use super::login::Login;
    use super::*;
    use crate::job::Program;

    #[test]
    fn starting_a_silent_job_gives_a_sign_of_life() {
        let (mut host, guest) = UnixStream::pair().unwrap();
        let agent = thread::spawn(|| {
            let launcher = JobLauncher {
                setsid: |_| Command::new("setsid"),
                login: Box::new(|| Login::parse("root:x:0:0::/:/bin/sh", "")),
            };
            serve(guest, &launcher, None)
        });
        let run = Request::Run(Program::Words(vec!["cat".into()]).into());
        let requests = [run.frame(1), run.frame(2), Request::Ping.frame(3)];
        host.write_all(&requests.concat()).unwrap();

        // The ping's reply, on channel 3, comes last and ends the loop.
        let mut channels = Vec::new();
        let mut decoder = Decoder::default();
        while channels.last() != Some(&3) {
            match decoder.take::<Reply>().unwrap() {
                Some((channel, _)) => channels.push(channel),
                None => decoder.read_from(&host).unwrap(),
            }
        }
        assert_eq!(channels, [PING_CHANNEL, PING_CHANNEL, 3]);
        drop(host);
        agent.join().unwrap().unwrap_err();
    }
}
