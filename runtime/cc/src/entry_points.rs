// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Writes the source that makes each kernel a function that the GPU can call.

use crate::kernels::Kernel;

/// The structure whose members tell where the parameters are. There are two for each parameter of
/// each kernel: arrays as long as its offset and as its size.
pub const LAYOUT: &str = "__cnuas_layout";

/// How many of a kernel's integers are tried as its count of elements. Each costs a copy of its code.
const BOUNDS: usize = 2;

/// The entry points and [`LAYOUT`], to follow the preprocessed source.
pub fn source(kernels: &[Kernel]) -> String {
    let entries: String = kernels.iter().enumerate().map(entry_point).collect();
    let layout: String = kernels
        .iter()
        .enumerate()
        .flat_map(layout_members)
        .collect();
    // The 3 tells clang that this is a system header, which gets no warnings.
    format!("# 1 \"<entry points>\" 3\n{entries}struct {LAYOUT} {{ {layout} }};\n")
}

fn layout_members((number, kernel): (usize, &Kernel)) -> impl Iterator<Item = String> {
    kernel
        .parameters
        .iter()
        .enumerate()
        .map(move |(index, it)| {
            let offset =
                format!("__builtin_offsetof(struct __cnuas_parameters_{number}, p{index})");
            format!("char offset_{number}_{index}[{offset}], size_{number}_{index}[sizeof({it})];")
        })
}

/// The parameters become the members of a structure, so the compiler itself lays them out. The
/// loops over blocks and threads are here, around the inlined kernel, where they are fast.
fn entry_point((number, kernel): (usize, &Kernel)) -> String {
    let Kernel {
        name,
        parameters,
        integers,
    } = kernel;
    let structure = format!("struct __cnuas_parameters_{number}");
    let each = |item: &dyn Fn(usize, &str) -> String, separator| {
        let items = parameters
            .iter()
            .enumerate()
            .map(|(index, it)| item(index, it));
        Vec::from_iter(items).join(separator)
    };
    let members = each(&|index, it| format!("__typeof__({it}) p{index};"), " ");
    let arguments = each(&|index, _| format!("parameters.p{index}"), ", ");
    let call = format!("{name}({arguments});");
    let bounded_loop = |&index: &usize| loop_within_bound(index, &call);
    let bounded_loops: String = integers
        .iter()
        .rev()
        .take(BOUNDS)
        .map(bounded_loop)
        .collect();
    format!(
        r#"
{structure} {{ {members} }};

__attribute__((export_name("{name}")))
void __cnuas_entry_{number}(struct __cnuas_launch *launch, unsigned first_block,
	unsigned end_block, unsigned first_thread, unsigned end_thread)
{{
	const {structure} parameters = *(const {structure} *)launch->parameters;
	const struct __cnuas_shape shape = __cnuas_enter_grid(launch);

	for (unsigned block = first_block; block < end_block; block++) {{
		__cnuas_enter_block(launch, shape, block);
		for (unsigned thread = first_thread; thread < end_thread;) {{
			const struct __cnuas_row row = __cnuas_enter_row(launch, shape, thread, end_thread);

			{bounded_loops}
			for (unsigned x = row.first; x < row.end; x++) {{
				__cnuas_enter_thread(launch, x);
				{call}
			}}
			thread += row.end - row.first;
		}}
	}}
}}
"#
    )
}

/// Most kernels start with `if (i < count)`, where `i` is the thread's index in the grid. That
/// branch keeps the compiler from using SIMD across threads. So here is a copy of the loop for the
/// rows that lie wholly below the parameter `index`. If that is the count, the branch folds away.
fn loop_within_bound(index: usize, call: &str) -> String {
    let bound = format!("parameters.p{index}");
    format!(
        r#"if (row.has_small_indices && (__typeof__({bound}))row.end_index <= {bound}) {{
				for (int i = row.first_index; i < row.end_index; i++) {{
					__cnuas_enter_thread(launch, i - __cnuas_block.x * shape.threads.x);
					__builtin_assume(i >= 0);
					__builtin_assume((unsigned)i < {bound});
					__builtin_assume((unsigned long)__cnuas_block.x * shape.threads.x + __cnuas_thread.x < {bound});
					{call}
				}}
			}} else "#
    )
}
