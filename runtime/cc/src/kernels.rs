// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Finds the kernels in clang's dump of a source's syntax tree.

use anyhow::{bail, ensure, Context, Result};
use serde::Deserialize;
use serde_json::value::RawValue;

/// A function that is `__global__`.
pub struct Kernel {
    /// With its namespaces, if it has any.
    pub name: String,
    /// The type of each parameter, as source.
    pub parameters: Vec<String>,
    /// The indices of the parameters that are integers of 32 or 64 bits.
    pub integers: Vec<usize>,
}

/// A node of the tree. Its children are read only when needed, since statements nest deeply.
#[derive(Deserialize)]
struct Node<'a> {
    #[serde(default)]
    kind: &'a str,
    #[serde(default)]
    name: String,
    #[serde(rename = "type")]
    declared_type: Option<Type>,
    #[serde(default, borrow)]
    inner: Vec<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Type {
    qual_type: String,
    /// Without typedefs, if that differs.
    desugared_qual_type: Option<String>,
}

impl Type {
    fn is_wide_integer(&self) -> bool {
        let mut words = (self.desugared_qual_type.as_ref().unwrap_or(&self.qual_type)).split(' ');
        words.all(|it| ["const", "unsigned", "long", "int"].contains(&it))
    }
}

impl<'a> Node<'a> {
    fn children(&self) -> serde_json::Result<Vec<Self>> {
        (self.inner.iter().map(|it| serde_json::from_str(it.get()))).collect()
    }

    fn type_name(&self) -> &str {
        self.declared_type.as_ref().map_or("", |it| &it.qual_type)
    }

    /// `cnuas_kernel.h` turns `__global__` into an annotation.
    fn is_kernel_definition(&self) -> Result<bool> {
        if self.kind != "FunctionDecl" {
            return Ok(false);
        }
        let children = self.children()?;
        let has = |kind| children.iter().any(|it| it.kind == kind);
        Ok(has("AnnotateAttr") && has("CompoundStmt"))
    }
}

pub fn find(dump: &str) -> Result<Vec<Kernel>> {
    let mut kernels = Vec::new();
    collect(&serde_json::from_str(dump)?, "", &mut kernels)?;
    ensure!(!kernels.is_empty(), "it defines no __global__ function");
    Ok(kernels)
}

fn collect(scope: &Node, prefix: &str, kernels: &mut Vec<Kernel>) -> Result<()> {
    for node in scope.children()? {
        let name = format!("{prefix}{}", node.name);
        match node.kind {
            "NamespaceDecl" if !node.name.is_empty() => collect(&node, &(name + "::"), kernels)?,
            "NamespaceDecl" | "LinkageSpecDecl" | "FunctionTemplateDecl" => {
                collect(&node, prefix, kernels)?
            }
            _ if !node.is_kernel_definition()? => {}
            _ if scope.kind == "FunctionTemplateDecl" => {
                bail!("the kernel {name} is a template; call a template from a plain kernel")
            }
            _ => {
                ensure!(
                    node.type_name().starts_with("void ("),
                    "the kernel {name} must return void"
                );
                let is_new = kernels.iter().all(|it| it.name != name);
                ensure!(is_new, "two kernels have the name {name}");
                let children = node.children()?;
                let parameters = children.iter().filter(|it| it.kind == "ParmVarDecl");
                let types = parameters.filter_map(|it| it.declared_type.as_ref());
                let integers = types
                    .clone()
                    .enumerate()
                    .filter(|it| it.1.is_wide_integer());
                kernels.push(Kernel {
                    name,
                    integers: integers.map(|it| it.0).collect(),
                    parameters: types.map(|it| it.qual_type.clone()).collect(),
                });
            }
        }
    }
    Ok(())
}

/// The length of each array in the dump of a structure whose members are arrays of `char`.
pub fn array_lengths(dump: &str) -> Result<Vec<u32>> {
    // In C++, the structure's own name follows as a second document.
    let structure = serde_json::Deserializer::from_str(dump)
        .into_iter::<Node>()
        .next();
    let members = structure
        .context("clang has printed no layout")??
        .children()?;
    let length = |it: &Node| {
        it.type_name()
            .trim_matches(|it: char| !it.is_ascii_digit())
            .parse()
    };
    Ok((members
        .iter()
        .filter(|it| it.kind == "FieldDecl")
        .map(length))
    .collect::<Result<_, _>>()?)
}
