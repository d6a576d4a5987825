//! Reads a crate's source, and finds which of its files use which.
//!
//! A path is followed through re-exports to the file that defines the item. Test code is left out.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};
use syn::{Attribute, Expr, ImplItem, Item, Token, UseTree, Visibility};

/// A path such as `crate::a::B`, split at each `::`. A module's own path leaves `crate` out.
type Segments = Vec<String>;

/// For each file, the other files that it uses. Paths are relative to the crate root's folder.
pub(crate) type Graph = BTreeMap<PathBuf, BTreeSet<PathBuf>>;

#[derive(Default)]
struct Module {
    file: PathBuf,
    /// The path behind each name that a `use` brings in.
    aliases: BTreeMap<String, Segments>,
    /// The paths that the module uses for itself.
    used: Vec<Segments>,
    /// The paths that it passes on with `pub use`.
    re_exported: Vec<Segments>,
}

pub(crate) struct Crate {
    folder: PathBuf,
    modules: BTreeMap<Segments, Module>,
}

impl Crate {
    /// Reads the crate whose `lib.rs` or `main.rs` is at `root`.
    pub(crate) fn read(root: &Path) -> Self {
        let mut this = Self { folder: root.parent().unwrap().into(), modules: BTreeMap::new() };
        this.read_file(Vec::new(), root.file_name().unwrap().into());
        this
    }

    /// Returns what each file uses for itself.
    pub(crate) fn uses(&self) -> Graph {
        self.graph_of(|module| module.used.clone())
    }

    /// Returns what each file uses or re-exports.
    pub(crate) fn uses_and_re_exports(&self) -> Graph {
        self.graph_of(|module| [module.used.clone(), module.re_exported.clone()].concat())
    }

    fn read_file(&mut self, name: Segments, file: PathBuf) {
        let text = std::fs::read_to_string(self.folder.join(&file)).unwrap();
        self.add_module(name, file, &syn::parse_file(&text).unwrap().items);
    }

    fn add_module(&mut self, name: Segments, file: PathBuf, items: &[Item]) {
        let mut module = Module { file, ..Module::default() };
        for item in items {
            let Item::Mod(child) = item else {
                module.visit_item(item);
                continue;
            };
            if is_for_tests(&child.attrs) {
                continue;
            }
            let child_name = [name.clone(), vec![child.ident.to_string()]].concat();
            if let Some((_, items)) = &child.content {
                self.add_module(child_name, module.file.clone(), items);
            } else if let Some(file) = self.file_of(&child_name) {
                self.read_file(child_name, file);
            } else {
                let stand_in = module.file.with_file_name(child.ident.to_string());
                self.add_module(child_name, stand_in, &[]);
            }
        }
        self.modules.insert(name, module);
    }

    /// Returns `None` for a module that `#[path]` borrows from another crate, and that is checked there.
    fn file_of(&self, name: &Segments) -> Option<PathBuf> {
        let stem = PathBuf::from_iter(name);
        let candidates = [stem.with_extension("rs"), stem.join("mod.rs")];
        candidates.into_iter().find(|file| self.folder.join(file).exists())
    }

    fn graph_of(&self, paths_of: impl Fn(&Module) -> Vec<Segments>) -> Graph {
        let mut graph = Graph::new();
        for (name, module) in &self.modules {
            let targets = graph.entry(module.file.clone()).or_default();
            for path in paths_of(module) {
                if let Some(definer) = self.resolve(name, &path) {
                    targets.insert(self.modules[&definer].file.clone());
                }
            }
            targets.remove(&module.file);
        }
        graph
    }

    /// Returns the module that defines the item at `path`, as it is written in the module `from`.
    /// Returns `None` for a path that names a module: only the use of an item is a dependency.
    fn resolve(&self, from: &Segments, path: &[String]) -> Option<Segments> {
        let (first, rest) = path.split_first()?;
        let child = [from.clone(), vec![first.clone()]].concat();
        match first.as_str() {
            "crate" => self.resolve(&Vec::new(), rest),
            "super" => self.resolve(&from[..from.len() - 1].to_vec(), rest),
            "self" => self.resolve(from, rest),
            _ if self.modules.contains_key(&child) => self.resolve(&child, rest),
            _ => match self.modules[from].aliases.get(first) {
                // In `use log::log`, the first segment is another crate and not the alias again.
                Some(target) if target[0] != *first => self.resolve(from, &[target, rest].concat()),
                _ => Some(from.clone()),
            },
        }
    }
}

impl Module {
    fn add_use(&mut self, mut path: Segments, tree: &UseTree, is_re_export: bool) {
        let (name, alias) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_use(path, &step.tree, is_re_export);
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.add_use(path.clone(), tree, is_re_export);
                }
                return;
            }
            UseTree::Glob(_) => ("*".into(), None),
            UseTree::Name(leaf) => (leaf.ident.to_string(), None),
            UseTree::Rename(leaf) => (leaf.ident.to_string(), Some(leaf.rename.to_string())),
        };
        if name != "self" {
            path.push(name);
        }
        let alias = alias.unwrap_or_else(|| path.last().unwrap().clone());
        self.aliases.insert(alias, path.clone());
        if is_re_export {
            self.re_exported.push(path);
        } else {
            self.used.push(path);
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        let attributes: &[Attribute] = match item {
            Item::Fn(item) => &item.attrs,
            Item::Impl(item) => &item.attrs,
            Item::Use(item) => &item.attrs,
            _ => &[],
        };
        if !is_for_tests(attributes) {
            visit::visit_item(self, item);
        }
    }

    fn visit_impl_item(&mut self, item: &ImplItem) {
        if !matches!(item, ImplItem::Fn(method) if is_for_tests(&method.attrs)) {
            visit::visit_impl_item(self, item);
        }
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        let is_re_export = !matches!(item.vis, Visibility::Inherited);
        self.add_use(Vec::new(), &item.tree, is_re_export);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let segments: Segments = path.segments.iter().map(|it| it.ident.to_string()).collect();
        // A lone name in lower case is a variable, or a function whose `use` has been counted.
        if segments.len() > 1 || segments[0].starts_with(char::is_uppercase) {
            self.used.push(segments);
        }
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        let arguments = call.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated);
        for argument in &arguments.unwrap_or_default() {
            self.visit_expr(argument);
        }
    }

    /// `pub(in path)` is no use of that path.
    fn visit_visibility(&mut self, _: &Visibility) {}
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| {
        let condition = attribute.parse_args::<syn::Ident>();
        attribute.path().is_ident("cfg") && condition.is_ok_and(|name| name == "test")
    })
}
