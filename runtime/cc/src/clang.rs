// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The runs of clang: to preprocess, to list the kernels and lay out their parameters, and to link.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{ensure, Context, Result};
use cnuas_ir::{KERNEL_SECTION, STACK_POINTER, VARIABLE_ADDRESSES, VERSION};
use regex_lite::Regex;
use wasm_encoder::{CustomSection, Encode, Section};

use crate::kernels::{self, Kernel};
use crate::{entry_points, Options};

const HEADER: &str = include_str!("../../include/cnuas_kernel.h");
/// A source may include these. `cnuas_kernel.h` already has what the GPU offers of them.
const IMPLIED_HEADERS: [&str; 5] = [
    "assert.h",
    "cuda_runtime.h",
    "math.h",
    "stdlib.h",
    "string.h",
];

/// The features are named one by one, because clang's defaults grow with each release.
const TARGET: [&str; 12] = [
    "--target=wasm64",
    "-mcpu=mvp",
    "-matomics",
    "-mmutable-globals",
    "-mnontrapping-fptoint",
    "-msign-ext",
    "-msimd128",
    "-ffreestanding",
    "-fno-exceptions",
    "-fno-math-errno",
    "-fno-strict-aliasing",
    "-nostdlibinc",
];

/// Compiles the source in the folder `workspace`, and returns the object, which is unchecked.
pub fn compile(options: &Options, workspace: &Path) -> Result<Vec<u8>> {
    let (header, source) = (workspace.join("cnuas_kernel.h"), workspace.join("kernels"));
    fs::write(&header, HEADER)?;
    (IMPLIED_HEADERS.iter()).try_for_each(|name| fs::write(workspace.join(name), ""))?;

    let mut preprocess = clang(options);
    preprocess.args(["-E", "-isystem"]).arg(workspace);
    preprocess.arg("-include").arg(&header);
    preprocess.args(options.define.iter().flat_map(|it| ["-D", it]));
    preprocess.args(
        options
            .include
            .iter()
            .flat_map(|it| ["-I".as_ref(), it.as_os_str()]),
    );
    let text = place_shared_arrays(&run(preprocess.arg("--").arg(&options.file))?)?;
    fs::write(&source, &text)?;

    let dump = |filter: &[&str]| {
        let mut parse = clang(options);
        parse.args(["-fsyntax-only", "-w", "-Xclang", "-ast-dump=json"]);
        run(parse.args(filter).arg(&source))
    };
    let kernels = kernels::find(&dump(&[])?)?;
    fs::write(&source, text + &entry_points::source(&kernels))?;
    let layout = dump(&[
        "-Xclang",
        &format!("-ast-dump-filter={}", entry_points::LAYOUT),
    ])?;

    let (mut link, object) = (clang(options), workspace.join("object"));
    // Each turn of a loop looks at the runner's timer. Unrolling makes that cost small.
    link.args(["-mllvm", "-unroll-partial-threshold=200"]);
    link.args(["-mllvm", "-force-vector-interleave=4"]);
    link.args(["-nostdlib", "-Wl,--no-entry,-z,stack-size=16"]);
    link.arg(format!(
        "-Wl,--export={STACK_POINTER},--global-base={}",
        VARIABLE_ADDRESSES.start
    ));
    run(link.arg(&source).arg("-o").arg(&object))?;
    let mut object = fs::read(object)?;
    kernel_table(&kernels, &kernels::array_lengths(&layout)?).append_to(&mut object);
    Ok(object)
}

/// `layout` has the offset and the size of each parameter of each kernel.
fn kernel_table(kernels: &[Kernel], layout: &[u32]) -> CustomSection<'static> {
    let (mut table, mut layout) = (Vec::new(), layout.iter());
    VERSION.encode(&mut table);
    for Kernel {
        name, parameters, ..
    } in kernels
    {
        name.encode(&mut table);
        parameters.len().encode(&mut table);
        (layout.by_ref().take(2 * parameters.len())).for_each(|it| it.encode(&mut table));
    }
    CustomSection {
        name: KERNEL_SECTION.into(),
        data: table.into(),
    }
}

fn clang(options: &Options) -> Command {
    let language: &[_] = match options.file.extension().and_then(OsStr::to_str) {
        Some("cu" | "cc" | "cpp") => &[
            "-xc++",
            "-std=gnu++17",
            "-fno-rtti",
            "-fno-threadsafe-statics",
        ],
        _ => &["-xc", "-std=gnu17"],
    };
    let mut clang = Command::new(&options.clang);
    clang.args(TARGET).args(language);
    clang.arg(format!("-O{}", options.optimization));
    clang.args(options.warning.iter().map(|it| format!("-W{it}")));
    clang.args(["-Wno-duplicate-decl-specifier", "-Wno-gnu-line-marker"]);
    clang
}

/// Returns clang's output. Its diagnostics go straight to the user.
fn run(clang: &mut Command) -> Result<String> {
    let output = clang.stderr(Stdio::inherit()).output().with_context(|| {
        format!(
            "cannot run {}; install the packages clang and lld",
            clang.get_program().display()
        )
    })?;
    ensure!(output.status.success(), "clang has failed");
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

/// Blocks run one after another, so a `__shared__` variable is a static one. Those that are also
/// `extern` all name one array. No macro can tell the two kinds apart.
fn place_shared_arrays(text: &str) -> Result<String> {
    let dynamic =
        Regex::new(r"\b(?:extern([\w\s]*?\s)__shared__|__shared__(\s+)extern)\b([^;]*);")?;
    let text = dynamic.replace_all(text, r#"extern${1}${2}${3} __asm__("__cnuas_shared");"#);
    Ok(Regex::new(r"\b__shared__\b")?
        .replace_all(&text, "static")
        .into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shared_arrays_are_placed_however_they_are_spelled() {
        let dynamic = r#"float s[] __asm__("__cnuas_shared");"#;
        for (source, placed) in [
            ("__shared__ float s[8];", "static float s[8];".into()),
            (
                "extern int x; __shared__ int my__shared__;",
                "extern int x; static int my__shared__;".into(),
            ),
            ("extern __shared__ float s[];", format!("extern  {dynamic}")),
            (
                "__shared__\nextern float s[];",
                format!("extern\n {dynamic}"),
            ),
            (
                "extern volatile __shared__ float s[];",
                format!("extern volatile  {dynamic}"),
            ),
        ] {
            assert_eq!(place_shared_arrays(source).unwrap(), placed);
        }
    }
}
