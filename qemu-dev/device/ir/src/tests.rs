// SPDX-License-Identifier: GPL-2.0-only OR MIT

use super::*;

const SAMPLE: &str = include_str!("sample.wat");

fn parse(text: &str) -> Result<Object> {
    Object::parse(&wat::parse_str(text).unwrap())
}

#[test]
fn an_object_lists_its_kernels_and_which_can_reach_a_barrier() {
    let object = parse(SAMPLE).unwrap();
    let summary = |it: &Kernel| (it.name.clone(), it.parameters.len(), it.has_barrier);
    let expected = [
        ("plain", 2, false),
        ("waits", 0, true),
        ("may_wait", 0, true),
    ];
    let expected = expected.map(|(name, count, has_barrier)| (name.into(), count, has_barrier));
    assert_eq!(Vec::from_iter(object.kernels.iter().map(summary)), expected);
    assert_eq!(
        object.kernels[0].parameters[1],
        Parameter { offset: 8, size: 4 }
    );
    assert_eq!(object.variables_end, 2 << 16);
}

#[test]
fn each_broken_rule_is_named() {
    for (good, bad, cause) in [
        (
            r#""cnuas" "expf""#,
            r#""wasi" "expf""#,
            "no function \"expf\" of \"wasi\"",
        ),
        (r#""expf""#, r#""exp""#, "no function \"exp\""),
        (r#""expf""#, r#""system""#, "no function \"system\""),
        ("(memory i64 2)", "(memory i64 257)", "more than 16 MiB"),
        ("(memory i64 2)", "(memory i64 2 2 shared)", "no maximum"),
        ("(table 1 ", "(table 1025 ", "at most 1024 entries"),
        ("(i64.const 65536)", "(i64.const 16)", "from 65536 on"),
        ("(i64.const 65536)", "(i64.const 131071)", "from 65536 on"),
        ("(i64.const 65536)", "(i64.const -1)", "from 65536 on"),
        ("(elem ", "(start $helper) (elem ", "start function"),
        ("(nop)", "(drop (memory.grow (i64.const 1)))", "cannot grow"),
        (
            "(nop)",
            "(memory.fill (i64.const 0) (i32.const 0) (i64.const 9))",
            "bulk memory",
        ),
        (
            "(nop)",
            "(drop (memory.atomic.notify (i64.const 0) (i32.const 1)))",
            "notify",
        ),
        ("(nop)", "(drop)", "type mismatch"),
        ("__stack_pointer", "other", "must export __stack_pointer"),
        (r#"(export "plain")"#, "", "must export plain"),
        ("cnuas.kernels", "other", "needs one section"),
        (r#""\01""#, r#""\02""#, "CnuasIR 2"),
        (r"\05waits", r"\05plain", "two kernels"),
        (r"\05waits", r"\05\1b[2Ja", "cannot be a kernel's name"),
        (r"\08\04", r"\04\04", "overlaps"),
        (r"\08\04", r"\08\c1\01", "more than 200 bytes"),
    ] {
        assert!(SAMPLE.contains(good), "{good}");
        let error = parse(&SAMPLE.replace(good, bad)).unwrap_err().to_string();
        assert!(error.contains(cause), "{bad}: {error}");
    }
    assert!(matches!(
        Object::parse(b"__global__ void"),
        Err(Error::NotWebAssembly)
    ));
    assert!(matches!(
        Object::parse(&vec![0; (1 << 20) + 1]),
        Err(Error::TooLarge)
    ));
}

#[test]
fn a_damaged_object_is_refused_or_keeps_the_limits() {
    let (sample, mut random) = (wat::parse_str(SAMPLE).unwrap(), fastrand::Rng::with_seed(7));
    for _ in 0..5000 {
        let mut bytes = sample.clone();
        for _ in 0..random.u8(1..4) {
            bytes[random.usize(..sample.len())] = random.u8(..);
        }
        if let Ok(object) = Object::parse(&bytes) {
            assert!(object.variables_end <= VARIABLE_ADDRESSES.end);
            let mut parameters = object.kernels.iter().flat_map(|it| &it.parameters);
            assert!(parameters.all(|it| it.offset + it.size <= 200));
        }
    }
}
