// SPDX-License-Identifier: GPL-2.0-only OR MIT

use clap::Parser;
use serde_json::{json, Value};

use super::*;
use crate::gpu::GpuPlan;

const SAMPLE: &str = include_str!("format-1.toml");
const TWO_SWITCHES: &str = "[[switch]]\nname = 'a'\n[[switch]]\nname = 'b'\n[[guest]]\n";

fn options(line: &str) -> Options {
    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        options: Options,
    }
    Line::parse_from(["cnuas"].into_iter().chain(line.split_whitespace())).options
}

pub(super) fn try_plan(text: &str, line: &str) -> Result<Plan> {
    parse(text, Path::new("/usr/bin"), &options(line))
}

fn as_json(text: &str, line: &str) -> Value {
    serde_json::to_value(try_plan(text, line).unwrap()).unwrap()
}

#[test]
fn format_1_means_what_it_always_did() {
    let plan = as_json(SAMPLE, "");
    let port = |switch: u8, port: u8| json!({ "switch": switch, "port": port });
    let guest = |index: u8, name: &str, port: Value, cpus: u8, memory: u64| json!({ "index": index, "name": name, "ports": [port], "cpus": cpus, "memory_mib": memory });
    let partitions = json!([
        { "pkey": "0x0010", "full": ["0x00434efffe000002"], "limited": ["0x00434efffe000003"] }
    ]);
    let vm_a = json!({
        "mode": "STRICT_ETH",
        "shaping": { "rate": "1Gbit", "delay": "2ms", "buffer": "256KiB" },
        "vlans": { "untagged": 5, "tagged": [6, 7] },
        "pfc": [3, 4],
        "ets": { "weights": [70, 0, 0, 30], "strict": [7] },
        "ecn": { "priorities": [0], "min": "8KiB", "max": "64KiB", "probability": "10%" },
        "dcqcn": null,
        "watchdog": null,
        "fault": {
            "down": false, "loss": "1%", "duplicate": "2%", "reorder": "3%", "corrupt": "0.5%",
            "drop": { "opcode": "RC_RDMA_WRITE_MIDDLE", "nth": 3 }, "direction": "in", "seed": 7,
        },
    });
    for (pointer, expected) in [
        ("/share", json!("/usr")),
        ("/packages", json!(["gdb", "python3-pyverbs"])),
        ("/guests/0", guest(0, "vm-a", port(0, 1), 2, 512)),
        ("/guests/1", guest(1, "store", port(1, 0), 4, 2048)),
        ("/guests/2", guest(2, "client", port(0, 0), 2, 512)),
        (
            "/uplinks",
            json!([[port(0, 8), port(1, 1)], [port(0, 7), port(1, 3)]]),
        ),
        ("/switches/0/name", json!("left")),
        (
            "/switches/0/manager",
            json!({ "enabled": true, "priority": 3, "partitions": partitions }),
        ),
        (
            "/switches/1/manager",
            json!({ "enabled": false, "priority": 9, "partitions": partitions }),
        ),
        ("/switches/0/ports/0/mode", json!("STRICT_IB")),
        ("/switches/0/ports/1", vm_a),
        ("/switches/0/ports/7/mode", json!("STRICT_IB")),
        ("/switches/0/ports/8/mode", json!("STRICT_ETH")),
        ("/switches/0/ports/9/mode", json!("AUTO")),
        ("/switches/1/ports/2/fault/down", json!(true)),
        ("/switches/1/ports/3/pfc", json!([])),
        ("/switches/1/ports/3/shaping/rate", json!("100Gbit")),
    ] {
        assert_eq!(plan.pointer(pointer), Some(&expected), "{pointer}");
    }
    assert_eq!(plan.pointer("/switches/1/ports/4"), None);
}

#[test]
fn a_file_reads_alike_however_it_was_typed_and_saved() {
    let parts = SAMPLE.split('"').zip([false, true].into_iter().cycle());
    let shouted = parts.map(|(part, is_quoted)| match is_quoted {
        true => part.to_uppercase(),
        false => part.into(),
    });
    for text in [
        SAMPLE.replace('\n', "\r\n"),
        format!("\u{feff}{SAMPLE}"),
        SAMPLE.replace('\n', " \t\n\n  "),
        SAMPLE.replace("format = 1", ""),
        SAMPLE
            .replace("\"left", "\" left")
            .replace("= 1\n", "= '1'\n")
            .replace("= 4\n", "= '4'\n"),
        shouted.collect::<Vec<_>>().join("\""),
    ] {
        // The warnings name lines, which have moved.
        let [mut plan, mut sample] = [&text, SAMPLE].map(|text| try_plan(text, "").unwrap());
        assert_eq!(
            plan.warnings.drain(..).count(),
            sample.warnings.drain(..).count()
        );
        assert_eq!(plan, sample, "{text}");
    }
}

#[test]
fn a_file_takes_the_spellings_of_the_command_line() {
    let typed = "[[guest]]\n[port.0]\nmode = 'ethernet'\npfc = '3-4'\n\
        shaping = { rate = '10000Mb/s', delay = 'none', buffer = '-' }\n\
        vlans = { untagged = '5', tagged = [6, '8-9'] }\n\
        ets = { weights = '70%,30%', strict = 7 }\necn.priorities = 'all'\n\
        fault = { loss = 'none', drop = 'RC_SEND_ONLY #3', seed = '7' }\n\
        [port.1]\nvlans = { untagged = 5, tagged = 'all' }\nfault.drop = 'none'";
    let plain = "[[guest]]\n[port.0]\nmode = 'STRICT_ETH'\npfc = [3, 4]\n\
        shaping.rate = '10Gbit'\nvlans = { untagged = 5, tagged = [6, 8, 9] }\n\
        ets = { weights = [70, 30], strict = [7] }\necn.priorities = [0, 1, 2, 3, 4, 5, 6, 7]\n\
        fault = { drop = { opcode = 'RC_SEND_ONLY', nth = 3 }, seed = 7 }\n\
        [port.1]\nvlans = { untagged = 5, tagged = '1-4094' }\nfault = {}";
    let plan = as_json(typed, "");
    assert_eq!(plan, as_json(plain, ""));
    assert_eq!(plan["switches"][0]["ports"][1]["vlans"]["tagged"], "all");
    assert_eq!(plan["warnings"], json!([]));
}

#[test]
fn an_ambiguous_value_keeps_its_meaning_and_gets_a_warning() {
    let text =
        "[[guest]]\n[port.0]\nshaping.rate = \"100\\u004dBps\"\npfc = [0, 0, 0, 1, 0, 0, 0, 0]";
    let plan = as_json(text, "");
    let port = &plan["switches"][0]["ports"][0];
    assert_eq!(port["shaping"]["rate"], "100Mbit");
    assert_eq!(port["pfc"], json!([0, 1]));
    let [rate, pfc] = &try_plan(text, "").unwrap().warnings[..] else {
        panic!("{plan}");
    };
    assert!(
        rate.starts_with("line 3: \"100MBps\" is read as 100Mbit"),
        "{rate}"
    );
    assert!(
        pfc.starts_with("line 4: this names priorities 0 and 1"),
        "{pfc}"
    );
}

#[test]
fn a_setting_for_the_other_link_layer_gets_a_warning() {
    let warnings = |text: &str, line| try_plan(text, line).unwrap().warnings;
    assert_eq!(
        warnings(SAMPLE, ""),
        [
            "line 47: pfc applies only to Ethernet, and has no effect on these InfiniBand ports: \
          left:0, left:7\n    [port.all]"
        ]
    );
    let text =
        "[[guest]]\n[port.all]\nshaping.buffer = '1M'\n[[partition]]\npkey = 1\nfull = ['vm-a']";
    let [buffer] = warnings(text, "--link ib").try_into().unwrap();
    assert!(buffer.starts_with("line 2: buffer applies") && buffer.contains("6 more"));
    let [partition] = warnings(text, "").try_into().unwrap();
    assert!(partition.starts_with("line 6: vm-a is on Ethernet"));
}

#[test]
fn options_make_the_same_lab_as_a_file() {
    let line = "--nodes 1 --link IB --no-subnet-manager --cpus 3 --memory 2g --packages gdb,";
    let file = "link = 'ib'\ncpus = 3\nmemory = '2G'\npackages = ['gdb']\n\
                manager.enabled = false\n[[guest]]";
    assert_eq!(plan(&options(line)).unwrap(), try_plan(file, "").unwrap());
}

#[test]
fn options_override_only_what_a_file_says_of_the_whole_lab() {
    let plan = as_json(
        SAMPLE,
        "--cpus 1 --link ib --share / --packages vim --no-subnet-manager",
    );
    assert_eq!(
        [&plan["guests"][0]["cpus"], &plan["guests"][1]["cpus"]],
        [1, 4]
    );
    let switch = &plan["switches"][0];
    assert_eq!(
        [&switch["ports"][8]["mode"], &switch["ports"][9]["mode"]],
        ["STRICT_IB", "AUTO"]
    );
    assert_eq!(switch["manager"]["enabled"], false);
    assert_eq!(plan["share"], "/");
    assert_eq!(plan["packages"], json!(["gdb", "python3-pyverbs", "vim"]));
}

#[test]
fn the_examples_are_right() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples");
    for (name, guests) in [
        ("two-racks.toml", 4),
        ("two-racks-ib.toml", 4),
        ("incast.toml", 4),
        ("two-rails.toml", 2),
    ] {
        let options = Options {
            file: Some(folder.join(name)),
            ..Options::default()
        };
        assert_eq!(plan(&options).unwrap().guests.len(), guests);
    }
}

/// Each guest's ports, such as `a:0 b:0, a:1 b:1` for two guests with two adapters.
fn cabling(plan: &Plan) -> String {
    let guests = plan.guests.iter().map(|guest| {
        let ports = guest.ports.iter().map(|&port| plan.spell(port));
        ports.collect::<Vec<_>>().join(" ")
    });
    guests.collect::<Vec<_>>().join(", ")
}

#[test]
fn adapters_are_plugged_in_where_the_file_says() {
    let tables = "[[switch]]\nname = 'a'\n[[switch]]\nname = 'b'\n[[guest]]\n[[guest]]";
    for (top, second_guest, line, expected) in [
        ("", "", "--adapters 2", "a:0 a:2, a:1 a:3"),
        ("adapters = '3'", "adapters = 1", "", "a:0 a:2 a:3, a:1"),
        (
            "adapters = 2",
            "switch = 'b'\nport = 5",
            "",
            "a:0 a:1, b:5 b:0",
        ),
        ("adapters = ['a', 'B']", "", "", "a:0 b:0, a:1 b:1"),
        (
            "adapters = ['b', 'a']",
            "adapters = ['a:0']",
            "",
            "b:0 a:1, a:0",
        ),
        (
            "adapters = ['b', 'b']",
            "adapters = 2",
            "--adapters 1",
            "a:0, a:1 a:2",
        ),
    ] {
        let text = format!("{top}\n{tables}\n{second_guest}");
        assert_eq!(cabling(&try_plan(&text, line).unwrap()), expected, "{text}");
    }
}

#[test]
fn a_switch_grows_by_a_port_for_each_further_adapter() {
    let plan = plan(&options("--nodes 8 --adapters 8")).unwrap();
    assert_eq!(plan.switches[0].ports.len(), 10 + 8 * 7);
    assert_eq!(plan.spell(plan.guests[7].ports[7]), "switch:63");
    assert_refused(
        "adapters = 3\n[[switch]]\nports = 2\n[[guest]] #!",
        "no free port",
    );
}

#[test]
fn settings_and_partitions_reach_all_adapters_of_a_guest() {
    let text = "adapters = 3\n[[guest]]\n[port.all]\npfc = [1]\n[port.vm-a]\npfc = [2]\n\
                [port.'vm-a:1']\npfc = [3]\n[[partition]]\npkey = 1\nfull = ['vm-a']";
    let switch = &as_json(text, "")["switches"][0];
    let pfc = [0, 1, 2, 3].map(|port| &switch["ports"][port]["pfc"][0]);
    assert_eq!(pfc, [2, 3, 2, 1]);
    assert_eq!(
        switch["manager"]["partitions"][0]["full"],
        json!([
            "0x00434efffe000001",
            "0x00434efffe010001",
            "0x00434efffe020001"
        ])
    );
}

/// Each guest's GPUs, such as `2 x 256 [Cuda]`.
fn gpus(text: &str, line: &str) -> Vec<String> {
    let plan = try_plan(text, line).unwrap();
    let stored = serde_json::to_value(&plan).unwrap();
    assert_eq!(serde_json::from_value::<Plan>(stored).unwrap(), plan);
    let spell = |it: &GpuPlan| {
        let platforms = Vec::from_iter(it.platforms());
        format!("{} x {} {platforms:?}", it.count, it.memory_mib)
    };
    plan.guests.iter().map(|guest| spell(&guest.gpus)).collect()
}

#[test]
fn a_guests_own_gpu_keys_override_the_options_and_those_the_files() {
    let text = "gpus = 2\ngpu_memory = '1 GiB'\ngpu_compat = 'CUDA'\n[[guest]]\n\
                [[guest]]\ngpus = '8'\ngpu_memory = 512\ngpu_compat = ['rocm', 'cuda']\n\
                [[guest]]\ngpus = 0\n[[guest]]\ngpu_compat = []";
    let own = "8 x 512 [Cuda, Rocm]";
    assert_eq!(
        gpus(text, ""),
        ["2 x 1024 [Cuda]", own, "0 x 1024 []", "2 x 1024 []"]
    );
    assert_eq!(
        gpus(text, "--gpus 1 --gpu-memory 64G --gpu-compat rocm"),
        ["1 x 65536 [Rocm]", own, "0 x 65536 []", "1 x 65536 []"]
    );
    assert_eq!(gpus("[[guest]]", ""), ["0 x 256 []"]);
}

#[test]
fn gpu_settings_without_a_gpu_do_not_pass_in_silence() {
    assert_refused("gpu_compat = 'cuda' #!\n[[guest]]", "no guest has one");
    assert_refused(
        "gpus = 1\n[[guest]]\n[[guest]]\ngpus = 0\ngpu_compat = 'cuda' #!",
        "this guest has none",
    );
    let text = "gpus = 1\ngpu_compat = 'cuda'\n[[guest]]";
    assert_eq!(gpus(text, "--gpus 0 --gpu-compat none"), ["0 x 256 []"]);
    let error = plan(&options("--gpu-compat rocm")).unwrap_err();
    assert!(error.to_string().contains("--gpu-compat needs a GPU"));
    let warnings = plan(&options("--gpu-memory 1G")).unwrap().warnings;
    assert!(warnings[0].starts_with("--gpu-memory has no effect"));
}

/// Checks that `text` is refused for `cause`, and that the error names the line that holds `#!`.
#[track_caller]
pub(super) fn assert_refused(text: &str, cause: &str) {
    let (index, line) = text
        .lines()
        .enumerate()
        .find(|it| it.1.contains("#!"))
        .unwrap();
    for text in [
        text.to_owned(),
        format!("\u{feff}{}", text.replace('\n', "\r\n")),
    ] {
        let message = try_plan(&text, "").unwrap_err().to_string();
        let is_placed = message.starts_with(&format!("line {}: ", index + 1));
        assert!(
            is_placed && message.ends_with(line) && message.contains(cause),
            "{text}\n{message}"
        );
    }
}

#[test]
fn a_wrong_key_or_value_gets_its_line_and_cause() {
    for (text, cause) in [
        ("#!", "no [[guest]]"),
        ("\nformat = 2 #!\nnovelty = 1", "reads only format 1"),
        ("\nnodes = 2 #!", "unknown key `nodes`"),
        ("\nlink = 'token ring' #!", "roce or ib"),
        ("\npackages = ['a;b'] #!", "Debian package"),
        ("\nshare = 'no such' #!\n[[guest]]", "cannot share"),
        ("[[guest]]\nname = vm-a #!", "quoted"),
        (
            "[[guest]]\ncpus =\u{a0}1 #!",
            "U+00A0 in this line is no plain",
        ),
        ("[[guest]]\ncpus\u{200b} = 1 #!", "U+200B"),
        ("[[guest]]\ncpus = 9 #!", "1 to 8"),
        ("[[guest]]\nadapters = 0 #!", "1 to 8 adapters"),
        ("[[guest]]\nadapters = 9 #!", "1 to 8 adapters"),
        ("[[guest]]\nadapters = [] #!", "1 to 8 adapters"),
        ("[[guest]]\nadapters = 'left' #!", "or a list of switches"),
        ("[[guest]]\nadapters = 1.5 #!", "a number, or a list"),
        ("[[guest]]\nmemory = 512 #!", "such as 512M"),
        ("[[guest]]\ngpus = 9 #!", "0 to 8 GPUs"),
        ("[[guest]]\ngpus = -1 #!", "0 to 8 GPUs"),
        ("[[guest]]\ngpu_memory = '65G' #!", "64M to 64G"),
        ("[[guest]]\ngpu_compat = 'opencl' #!", "not cuda or rocm"),
        ("[[guest]]\ngpu_compat = true #!", "or a list of both"),
        ("[[guest]]\nname = 'a b' #!", "not a name"),
        ("[[guest]]\ncpu = 1 #!", "unknown key `cpu`"),
        ("[[guest]]\ncpus = 1\ncpus = 2 #!", "duplicate key"),
        ("[[switch]]\nports = 255 #!", "1 to 254"),
        ("[manager]\npriority = 16 #!", "0 to 15"),
        ("[port.0]\nshaping.rate = '1GB' #!", "not a rate"),
        ("[port.0.fault]\nloss = 1 #!", "percentage"),
        ("[port.0]\npfc = [8] #!", "0 to 7"),
        ("[[guest]]\n[port.0] #!\nets.weights = [50]", "add up to 50"),
        ("[[partition]]\npkey = 0x8000 #!", "not a partition"),
    ] {
        assert_refused(text, cause);
    }
}

#[test]
fn a_guests_own_profile_overrides_the_labs() {
    let devices = |text: &str, line| {
        let plan = try_plan(text, line).unwrap();
        Vec::from_iter(plan.adapters().map(|(_, adapter)| adapter.device()))
    };
    let two_guests = "[[guest]]\n[[guest]]\nprofile = 'standard'";
    assert_eq!(devices(two_guests, ""), ["cnuas0", "cnuas0"]);
    assert_eq!(
        devices(two_guests, "--profile connectx"),
        ["mlx5_0", "cnuas0"]
    );
    assert_eq!(
        devices("profile = ' ConnectX'\nadapters = 2\n[[guest]]", ""),
        ["mlx5_0", "mlx5_1"]
    );
    assert_refused("profile = 'mlx5' #!", "standard or connectx");
}

#[test]
fn parts_that_do_not_fit_get_their_line_and_cause() {
    let uplink = "[[uplink]]\nbetween = ['a', 'b']";
    for (text, cause) in [
        ("[[guest]]\nname = 'VM-A' #!", "vm-a is used twice"),
        ("name = 'vm-b'\n[[guest]] #!", "vm-b is used twice"),
        ("name = 'b' #!", "b is used twice"),
        ("switch = 'c' #!", "no switch c, only a, b"),
        ("port = 10 #!", "no port 10; the last is a:9"),
        ("port = -1 #!", "no port -1"),
        ("adapters = ['a',\n'c'] #!", "no switch c, only a, b"),
        ("adapters = ['a:1',\n'a:1'] #!", "a:1 is used twice"),
        ("adapters = ['a', 'b:11'] #!", "no port 11; the last is b:10"),
        ("adapters = [3] #!", "or rack1:8"),
        ("[[guest]] #!\nadapters = ['a']\nport = 1", "no `switch` or `port`"),
        ("[port.'vm-a:1'] #!", "vm-a has no adapter 1; the last is 0"),
        ("port = 1\n[[guest]]\nport = 1 #!", "a:1 is used twice"),
        ("port = 8\n[[uplink]]\nbetween = ['a:8', 'b'] #!", "a guest has it"),
        ("[[uplink]]\nbetween = ['a', 'b:77'] #!", "no port 77"),
        ("[[uplink]]\nbetween = ['a'] #!", "two ends"),
        ("[[uplink]]\nbetween = ['a', 8] #!", "or rack1:8"),
        ("[[uplink]]\nbetween = ['a', 'A'] #!", "to itself"),
        (
            &format!("{uplink} #!\n[port.'b:all']\nmode = 'strict_ib'"),
            "unlike modes: a:8 is STRICT_ETH, and b:8 is STRICT_IB",
        ),
        ("link = 'ib'\n[port.vm-a] #!\nmode = 'strict_eth'", "contradicts"),
        ("[port.vm-a]\n[port.0] #!", "twice: see [port.vm-a]"),
        ("[port.vm-x] #!", "no guest vm-x"),
        ("[port.'b:10'] #!", "no port 10"),
        ("[[switch]]\nname = 'c'\nports = 1\n[[guest]]\nswitch = 'c'\n[[guest]] #!\nswitch = 'c'", "no free port"),
        ("[[partition]]\npkey = 1\nfull = ['vm-x'] #!", "no guest vm-x"),
        ("[[partition]]\npkey = 1\nfull = ['vm-a']\nlimited = ['VM-A'] #!", "vm-a is both"),
        ("[[partition]]\npkey = 1\n[[partition]] #!\npkey = 0x8001", "given twice"),
        (&format!("{}[[switch]] #!", "[[switch]]\n".repeat(1022)), "at most 1024 switches"),
    ] {
        assert_refused(&format!("{TWO_SWITCHES}{text}"), cause);
    }
    let crowd = format!(
        "[[switch]]\nports = 99\n{}[[guest]] #!",
        "[[guest]]\n".repeat(26)
    );
    assert_refused(&crowd, "at most 26 guests");
}

#[test]
fn an_endless_or_foreign_file_is_refused() {
    let error = read(Path::new("/dev/zero")).unwrap_err();
    assert!(error.to_string().contains("over 1024 KiB"));
    let utf16 = tempfile::NamedTempFile::new().unwrap();
    fs::write(utf16.path(), b"\xff\xfe#\0").unwrap();
    assert!(read(utf16.path())
        .unwrap_err()
        .to_string()
        .contains("saved as UTF-8"));
    assert!(try_plan(&format!("a = {}", "[".repeat(100_000)), "").is_err());
}

#[test]
fn a_damaged_file_gives_a_sound_plan_or_a_line() {
    let lines: Vec<_> = SAMPLE.lines().collect();
    let mut random = fastrand::Rng::with_seed(1);
    let mut accepted = 0;
    for round in 0..300 {
        let mut lines = lines.clone();
        let count = lines.len();
        lines[random.usize(..count)] = lines[random.usize(..count)];
        let mut bytes = lines.join("\n").into_bytes();
        let place = random.usize(..bytes.len());
        match round % 3 {
            0 => bytes[place] = random.u8(..),
            1 => random.fill(&mut bytes[place..]),
            _ => {}
        }
        match try_plan(&String::from_utf8_lossy(&bytes), "") {
            Ok(plan) => {
                let guests = plan.guests.iter().flat_map(|guest| guest.ports.clone());
                let mut ports: Vec<_> = guests.chain(plan.uplinks.concat()).collect();
                ports.sort();
                assert!(ports.windows(2).all(|pair| pair[0] != pair[1]));
                assert!(ports.iter().all(|&port| plan.port(port).is_some()));
                accepted += 1;
            }
            Err(error) => assert!(error.to_string().starts_with("line ")),
        }
    }
    assert!(accepted > 0);
}

#[test]
fn every_option_of_a_lab_has_a_key() {
    let keys = "accel = 'TCG'\nkernel_arguments = ' a=1  b'\ngdb = true\nguest_faults = true\n\
                no_driver = true\nvirtio_link = true\nadapter_threads = true\npoll = true";
    let line =
        "--accel tcg --gdb --guest-faults --no-driver --virtio-link --adapter-threads --poll";
    let expected = Plan {
        kernel_arguments: "a=1 b".into(),
        ..try_plan("[[guest]]", line).unwrap()
    };
    assert_eq!(
        try_plan(&format!("{keys}\n[[guest]]"), "").unwrap(),
        expected
    );
    let overridden = try_plan(
        "accel = 'kvm'\nshare = '/none'\n[[guest]]",
        "--accel auto --share /",
    );
    assert_eq!(overridden.unwrap().accel, AccelChoice::Auto);
    assert_refused("accel = 'hvf' #!\n[[guest]]", "auto, kvm or tcg");
    assert_refused("kernel_arguments = 'a -- b' #!\n[[guest]]", "a lone --");
}

#[test]
fn a_guest_runs_the_labs_start_up_commands_and_then_its_own() {
    let text = "startup = '''\r\na\r\nb\r\n'''\r\n[[guest]]\r\n[[guest]]\r\nstartup = ['c &', ['d', 'e f']]";
    let plan = as_json(text, "");
    let common = json!(["/bin/sh", "-c", "a\nb\n"]);
    assert_eq!(plan["guests"][0]["startup"], json!([common]));
    let own = json!([common, ["/bin/sh", "-c", "c &"], ["d", "e f"]]);
    assert_eq!(plan["guests"][1]["startup"], own);
    // A lab keeps its plan as JSON.
    let stored: Plan = serde_json::from_value(plan).unwrap();
    assert_eq!(stored, try_plan(text, "").unwrap());
    assert_eq!(stored.guests[0].startup[0].to_string(), "a; b");
}

#[test]
fn a_start_up_command_that_cannot_run_is_refused() {
    let long = format!("'{}'", "x".repeat(64 * 1024));
    for (value, cause) in [
        ("[[]]", "must name a program"),
        ("[['', 'a']]", "must name a program"),
        ("\"a\\u0000\"", "a zero byte"),
        ("true", "a command in quotes"),
        ("[1]", "a command, like"),
        (&long, "up to 64 KiB"),
    ] {
        let error = try_plan(&format!("[[guest]]\nstartup = {value}"), "").unwrap_err();
        let error = error.to_string();
        assert!(
            error.starts_with("line 2") && error.contains(cause),
            "{error}"
        );
    }
}
