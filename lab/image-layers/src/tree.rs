// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The files that an image's layers leave, and how each layer changes them.

use std::collections::BTreeMap;
use std::io::{Read, Seek};

use anyhow::{bail, ensure, Context, Result};

use crate::layer::{self, names, quoted, split_last, Action, Attributes, Change, Content, Usage};
use crate::MAX_PATH_BYTES;

/// Linux's limit on the symbolic links in one lookup.
const MAX_SYMLINKS: usize = 40;

/// An index into [`FileTree::inodes`].
pub(crate) type InodeId = usize;
pub(crate) const ROOT: InodeId = 0;

/// A file of any type. A hard link is one more name for the same inode.
pub(crate) struct Inode {
    pub content: Content,
    pub attributes: Attributes,
    /// The index of the layer that holds the content.
    pub layer: usize,
    /// What a folder holds.
    pub children: BTreeMap<Vec<u8>, InodeId>,
}

impl Inode {
    /// A folder that a layer uses without listing it.
    fn implied_folder() -> Self {
        let attributes = Attributes {
            mode: 0o755,
            ..Attributes::default()
        };
        Self {
            content: Content::Folder,
            attributes,
            layer: 0,
            children: BTreeMap::new(),
        }
    }

    fn is_folder(&self) -> bool {
        matches!(self.content, Content::Folder)
    }
}

/// The file system that some layers of the type `R` add up to.
pub struct FileTree<R> {
    pub(crate) layers: Vec<R>,
    /// Every inode so far, including those that have lost their last name.
    pub(crate) inodes: Vec<Inode>,
    usage: Usage,
}

impl<R> Default for FileTree<R> {
    fn default() -> Self {
        Self {
            layers: Vec::new(),
            inodes: vec![Inode::implied_folder()],
            usage: Usage::default(),
        }
    }
}

#[expect(
    clippy::indexing_slicing,
    reason = "ids come from `inodes`, which only grows"
)]
impl<R: Read + Seek> FileTree<R> {
    /// Lays an uncompressed layer over those added before.
    pub fn add_layer(&mut self, mut layer: R) -> Result<()> {
        let changes = layer::read(&mut layer, &mut self.usage)?;
        self.layers.push(layer);
        // Whiteouts go first, wherever they are in the layer: they never hide the layer's own files.
        changes.iter().for_each(|it| self.apply_whiteout(it));
        for Change { path, action } in changes {
            self.add(&path, action).with_context(|| quoted(&path))?;
        }
        Ok(())
    }

    /// Whiteouts follow no symbolic link. A layer that turns the link `lib` into an opaque folder must
    /// leave the link's target alone.
    fn apply_whiteout(&mut self, Change { path, action }: &Change) {
        let find = |path| {
            let child = |id: InodeId, name| self.inodes[id].children.get(name).copied();
            names(path).try_fold(ROOT, child)
        };
        let (folder, name) = split_last(path);
        match action {
            Action::Whiteout => _ = find(folder).map(|id| self.inodes[id].children.remove(name)),
            Action::Opaque => _ = find(path).map(|id| self.inodes[id].children.clear()),
            Action::Add(..) | Action::HardLink(_) | Action::Device => {}
        }
    }

    fn add(&mut self, path: &[u8], action: Action) -> Result<()> {
        if matches!(action, Action::Whiteout | Action::Opaque) {
            return Ok(());
        }
        if path.is_empty() {
            let is_folder = matches!(action, Action::Add(Content::Folder, _));
            ensure!(is_folder, "the root must be a folder");
            return Ok(());
        }
        let (folder, name) = split_last(path);
        let folder = self.make_folder(folder)?;
        let present = self.inodes[folder].children.get(name).copied();
        let id = match (action, present) {
            // Only a folder over a folder keeps what is inside.
            (Action::Add(Content::Folder, attributes), Some(id)) if self.inodes[id].is_folder() => {
                self.inodes[id].attributes = attributes;
                id
            }
            (Action::Add(content, attributes), _) => self.new_inode(Inode {
                content,
                attributes,
                layer: self.layers.len() - 1,
                children: BTreeMap::new(),
            }),
            (Action::HardLink(target), _) => self.link_target(&target)?,
            (Action::Device | Action::Whiteout | Action::Opaque, _) => {
                self.inodes[folder].children.remove(name);
                return Ok(());
            }
        };
        self.inodes[folder].children.insert(name.into(), id);
        Ok(())
    }

    fn link_target(&mut self, target: &[u8]) -> Result<InodeId> {
        let (folder, name) = split_last(target);
        let folder = self.make_folder(folder)?;
        let id = self.inodes[folder].children.get(name).copied();
        id.filter(|&id| !self.inodes[id].is_folder())
            .with_context(|| format!("it is a hard link to {}, which is no file", quoted(target)))
    }

    /// Finds the folder at `path` as a process in the image would, and makes what is missing of it.
    fn make_folder(&mut self, path: &[u8]) -> Result<InodeId> {
        let mut remaining: Vec<Vec<u8>> = names(path).rev().map(Vec::from).collect();
        // The folders from the root down to the present one, each with the length of its path.
        let mut walked: Vec<(InodeId, usize)> = Vec::new();
        let mut symlinks = 0;
        while let Some(name) = remaining.pop() {
            if name == b".." {
                walked.pop();
                continue;
            }
            let (folder, length) = walked.last().copied().unwrap_or((ROOT, 0));
            let length = length + name.len() + 1;
            ensure!(length < MAX_PATH_BYTES, "the path is too long");
            let id = match self.inodes[folder].children.get(&name) {
                Some(&id) => id,
                None => {
                    layer::check_name(&name)?;
                    self.usage.count_entry()?;
                    let id = self.new_inode(Inode::implied_folder());
                    self.inodes[folder].children.insert(name.clone(), id);
                    id
                }
            };
            match &self.inodes[id].content {
                Content::Folder => walked.push((id, length)),
                Content::Symlink(target) => {
                    symlinks += 1;
                    ensure!(symlinks <= MAX_SYMLINKS, "its symbolic links form a loop");
                    if target.starts_with(b"/") {
                        walked.clear();
                    }
                    remaining.extend(names(target).rev().map(Vec::from));
                }
                Content::File { .. } | Content::Fifo => bail!("{} is no folder", quoted(&name)),
            }
        }
        Ok(walked.last().map_or(ROOT, |&(id, _)| id))
    }

    fn new_inode(&mut self, inode: Inode) -> InodeId {
        self.inodes.push(inode);
        self.inodes.len() - 1
    }
}
