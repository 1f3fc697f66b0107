// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Runs the commands in `docs/lessons.md` exactly as printed, and checks that they show what the
//! page says.

use crate::suite::Suite;

pub fn add(suite: &mut Suite) {
    suite.add_alone(slow::show_what_the_page_says);
}

mod slow {
    use std::os::unix::fs::symlink;
    use std::{env, fs};

    use anyhow::{bail, ensure, Context, Result};
    use cnuas_tests::{checkout, Host, Process};

    use crate::checks::shows;
    use crate::life_cycle::check_nothing_is_left;

    const SEQUENCE_ERROR: &str = "96";

    pub fn show_what_the_page_says() -> Result<()> {
        let page = fs::read_to_string(checkout("docs/lessons.md"))?;
        let blocks = page
            .split("```sh\n")
            .skip(1)
            .filter_map(|it| it.split_once("```"));
        let blocks: Vec<_> = blocks.map(|(commands, _)| commands).collect();
        let [functions, up, write, lost_data, lost_ack, drops, pfc, ecn, down] = blocks[..] else {
            bail!("the page has {} blocks of commands", blocks.len());
        };
        let host = Host::new()?;
        let folder = host.scratch("lessons")?;
        symlink(checkout("examples"), folder.join("examples"))?;
        let path = format!("{}:{}", checkout("build/bin").display(), env::var("PATH")?);
        let run = |commands: &str| {
            let mut bash = host.command("bash");
            bash.args([
                "-e",
                "-o",
                "pipefail",
                "-c",
                &[functions, commands].concat(),
            ]);
            Process::start(bash.current_dir(&folder).env("PATH", &path))?.succeed()
        };

        run(up)?;
        check_writes(&run(write)?)?;
        check_lost_data(&run(lost_data)?)?;
        check_lost_ack(&run(lost_ack)?)?;
        check_incasts([run(drops)?, run(pfc)?, run(ecn)?])?;
        run(down)?;
        check_nothing_is_left(&host)
    }

    /// One line of output from the page's `trace` function.
    #[derive(Debug)]
    struct Packet<'a> {
        seconds_after_previous: f64,
        /// Relative to the first packet's PSN.
        psn: u32,
        name: &'a str,
        syndrome: &'a str,
    }

    fn packets(trace: &str) -> Result<Vec<Packet<'_>>> {
        let (mut packets, mut first) = (Vec::new(), None);
        for line in trace.lines() {
            let [delta, psn, info, syndrome] = line.split('\t').collect::<Vec<_>>()[..] else {
                bail!("not a packet: {line}");
            };
            let psn: u32 = psn.parse()?;
            packets.push(Packet {
                seconds_after_previous: delta.parse()?,
                psn: psn.wrapping_sub(*first.get_or_insert(psn)) & 0xff_ffff,
                name: info
                    .split(" QP=")
                    .next()
                    .and_then(|it| it.rsplit(' ').next())
                    .unwrap_or(info),
                syndrome,
            });
        }
        Ok(packets)
    }

    /// The packets as text, such as `First 0, Middle 1`.
    fn story(packets: &[Packet]) -> String {
        let told = packets.iter().map(|it| match it.syndrome {
            SEQUENCE_ERROR => format!("NAK {}", it.psn),
            _ => format!("{} {}", it.name, it.psn),
        });
        told.collect::<Vec<_>>().join(", ")
    }

    fn check_writes(trace: &str) -> Result<()> {
        let packets = packets(trace)?;
        ensure!(packets.len() == 5 * 4, "not five writes:\n{trace}");
        shows(
            &story(&packets),
            &["First 0, Middle 1, Last 2, Acknowledge 2, First 3"],
        )
    }

    fn check_lost_data(trace: &str) -> Result<()> {
        let story = story(&packets(trace)?);
        shows(
            &story,
            &["First 0, Last 2, NAK 1, Middle 1, Last 2, Acknowledge 2, First 3"],
        )
    }

    fn check_lost_ack(trace: &str) -> Result<()> {
        let packets = packets(trace)?;
        let twice =
            "First 0, Middle 1, Last 2, Acknowledge 2, First 0, Middle 1, Last 2, Acknowledge 2";
        shows(&story(&packets), &[twice])?;
        let wait: f64 = packets
            .iter()
            .skip(1)
            .take(4)
            .map(|it| it.seconds_after_previous)
            .sum();
        ensure!(wait > 0.06, "the timeout was {wait} s:\n{trace}");
        Ok(())
    }

    /// Adds up a column of `cnuas switch ports`, over the guests' ports.
    fn total(text: &str, heading: &str) -> Result<u64> {
        let mut lines = text.lines().skip_while(|line| !line.starts_with("PORT"));
        let start = lines.next().and_then(|line| line.find(heading));
        let start = start.with_context(|| format!("no {heading} in:\n{text}"))?;
        let cells = lines.take(4).map(|line| {
            line.get(start..)?
                .split_whitespace()
                .next()?
                .parse::<u64>()
                .ok()
        });
        cells
            .sum::<Option<_>>()
            .with_context(|| format!("no counts under {heading} in:\n{text}"))
    }

    fn check_incasts(texts: [String; 3]) -> Result<()> {
        let all = texts.concat();
        let counts = |heading| {
            texts
                .iter()
                .map(|text| total(text, heading))
                .collect::<Result<Vec<_>>>()
        };
        let (drops, pauses, marks) = (counts("DROPS")?, counts("PAUSES")?, counts("MARKS")?);
        println!("drops {drops:?}, pauses {pauses:?}, marks {marks:?}");
        // The drop counts include the two packets that the second lesson dropped.
        let has_drops =
            matches!(drops[..], [plain, pfc, ecn] if plain > 2 && pfc == plain && ecn == plain);
        let has_pauses = matches!(pauses[..], [0, pfc, _] if pfc > 0);
        ensure!(
            has_drops && has_pauses && matches!(marks[..], [0, 0, ecn] if ecn > 0),
            "not as the page says:\n{all}"
        );
        Ok(())
    }
}
